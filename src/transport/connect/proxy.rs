//! `NO_PROXY`, which kube heeds only with one of its proxy features.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Drops a proxy that came from the environment, if the environment exempts the server. As in
/// client-go, one that the kubeconfig names is always used.
pub(super) fn heed_no_proxy(config: &mut kube::Config) {
    let from_environment = variable("HTTPS_PROXY").and_then(|proxy| proxy.parse().ok());
    if config.proxy_url == from_environment
        && variable("NO_PROXY").is_some_and(|list| exempts(&list, &config.cluster_url))
    {
        config.proxy_url = None;
    }
}

fn variable(name: &str) -> Option<String> {
    let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_lowercase()))
}

/// hyper matches names, addresses and networks. Go also takes ports and wildcards.
fn exempts(list: &str, server: &Uri) -> bool {
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    list.split(',').map(str::trim).any(|entry| {
        let host = entry.strip_suffix(&port).filter(|host| !host.ends_with(':')).unwrap_or(entry);
        let host = host.trim_start_matches('*').trim_matches(['[', ']']);
        let matcher = Matcher::builder().all("http://proxy.invalid").no(host).build();
        entry == "*" || matcher.intercept(server).is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_names_addresses_networks_ports_and_wildcards() {
        for (list, server, is_exempt) in [
            ("*", "https://10.0.0.1", true),
            ("a.test, 10.0.0.0/8,", "https://10.0.0.1:6443", true),
            ("10.0.0.1:6443", "https://10.0.0.1:6443", true),
            ("10.0.0.1:443", "https://10.0.0.1:6443", false),
            ("[::1]:443", "https://[::1]", true),
            ("::1", "https://[::1]:1", true),
            ("b.test", "https://api.b.test", true),
            ("*.b.test", "https://api.b.test", true),
            ("b.test", "https://ab.test", false),
            (",", "https://api.b.test", false),
        ] {
            assert_eq!(exempts(list, &server.parse().unwrap()), is_exempt, "{list} {server}");
        }
    }
}
