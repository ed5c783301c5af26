//! Normalises the pod's IPs and the host's IPs to the form that the server accepts.

use crate::pod::model::Spec;
use k8s_openapi::api::core::v1::{HostIP, PodIP, PodStatus};
use std::net::{IpAddr, Ipv4Addr};

/// Keeps the first address of each family, in canonical form, as the kubelet does.
pub(super) fn tidy(status: &mut PodStatus) {
    tidy_pair(&mut status.pod_ip, &mut status.pod_ips, |address| address.ip, |ip| PodIP { ip });
    tidy_pair(&mut status.host_ip, &mut status.host_ips, |address| address.ip, |ip| HostIP { ip });
}

/// For a pod on the host's network, copies the host's address of each IP family in which the pod
/// has no address.
pub(crate) fn copy_host_addresses(status: &mut PodStatus, spec: &Spec) {
    if let Some(hosts) = status.host_ips.as_ref().filter(|_| spec.host_network) {
        let shared = hosts.iter().map(|host| PodIP { ip: host.ip.clone() });
        status.pod_ips.get_or_insert_default().extend(shared);
        tidy(status);
    }
}

/// Tidies `podIP` with `podIPs`, or `hostIP` with `hostIPs`. The `single` address goes first, since
/// the server also prefers it when the two fields disagree. An empty list with no single address is
/// kept, because it means "clear the addresses".
fn tidy_pair<T>(
    single: &mut Option<String>,
    list: &mut Option<Vec<T>>,
    unwrap: fn(T) -> String,
    wrap: fn(String) -> T,
) {
    if single.is_none() && list.is_none() {
        return;
    }
    let listed = list.iter_mut().flat_map(|list| list.drain(..)).map(unwrap);
    let given: Vec<_> =
        single.take().into_iter().chain(listed).filter(|it| !it.is_empty()).collect();
    let mut valid = given.iter().filter_map(|text| parse(text));
    let kept = match valid.next() {
        Some(first) => {
            let second = valid.find(|other| other.is_ipv4() != first.is_ipv4());
            [first].into_iter().chain(second).map(|address| address.to_string()).collect()
        }
        // No address is valid. Send the first one anyway, so that the server refuses it and the
        // agent is told.
        None => Vec::from_iter(given.into_iter().next()),
    };
    *single = kept.first().cloned();
    if single.is_some() {
        *list = Some(kept.into_iter().map(wrap).collect());
    }
}

pub(crate) fn is_valid(text: &str) -> bool {
    parse(text).is_some()
}

/// Parses an address as Kubernetes does: leading zeros are allowed, and do not mean octal.
fn parse(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets?).ok()?).into())
    };
    text.parse().ok().or_else(padded).map(|address: IpAddr| address.to_canonical())
}
