//! Decides, by Go's rules, whether to use the proxy that the environment names.

use super::credentials::default_kubeconfig_clusters;
use http::Uri;
use proxyvars::NoProxy;
use std::net::Ipv6Addr;

/// Drops the proxy if it came from `HTTPS_PROXY` and Go would not use it for this server. kube
/// would use that proxy for every server. A kubeconfig's own `proxy-url` always stays, as in
/// client-go.
pub(super) fn apply_no_proxy(config: &mut kube::Config) {
    let Some(proxy) = proxyvars::https() else { return };
    let is_the_same = |url: &Uri| proxy.parse::<Uri>().is_ok_and(|of| of == *url);
    // kube does not say where it found the proxy, and the kubeconfig may name the same proxy as the
    // environment. So look in the kubeconfig.
    let is_named = || {
        default_kubeconfig_clusters(config)
            .any(|cluster| cluster.proxy_url.is_some_and(|url| !url.is_empty()))
    };
    if config.proxy_url.as_ref().is_some_and(is_the_same) && !is_named() {
        let mut lists = ["NO_PROXY", "no_proxy"].into_iter().flat_map(std::env::var);
        let no_proxy = lists.find(|list| !list.is_empty()).unwrap_or_default();
        config.proxy_url = proxy_for(&config.cluster_url, &proxy, &no_proxy);
    }
}

/// Escapes any `@` in the proxy's user name or password. Go reads the user name and password up to
/// the last `@` in the URL, but hyper reads only up to the first `@`.
pub(super) fn with_user_escaped(url: Uri) -> Uri {
    let extra =
        url.authority().map_or(0, |authority| authority.as_str().matches('@').skip(1).count());
    url.to_string().replacen('@', "%40", extra).parse().unwrap_or(url)
}

fn proxy_for(server: &Uri, proxy: &str, no_proxy: &str) -> Option<Uri> {
    // `NoProxy` exempts loopback addresses by itself, so only `localhost` is added. It needs names
    // in lower case, and IPv6 addresses in brackets.
    let entries = no_proxy.split(',').map(str::trim).chain(["localhost"]).map(|entry| {
        entry.parse::<Ipv6Addr>().map_or_else(|_| entry.to_lowercase(), |ip| format!("[{ip}]"))
    });
    let exempt = NoProxy::from(Vec::from_iter(entries).join(","));
    if server.scheme_str() != Some("https") || exempt.matches(&server.to_string().to_lowercase()) {
        return None;
    }
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    format!("{scheme}{proxy}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_exempt_where_go_exempts_it() {
        for (list, server, is_exempt) in [
            ("", "https://127.0.0.2:6443", true),
            ("", "https://[::1]:6443", true),
            ("", "https://localhost:6443", true),
            ("", "http://api.b.test", true),
            ("*", "https://10.0.0.1", true),
            ("a.test, 10.0.0.0/8,", "https://10.0.0.1:6443", true),
            ("10.0.0.1:6443", "https://10.0.0.1:6443", true),
            ("10.0.0.1:443", "https://10.0.0.1:6443", false),
            ("[fd00::1]:443", "https://[fd00::1]", true),
            ("fd00::1", "https://[fd00::1]:1", true),
            ("fd00::/8", "https://[fd00::1]:1", true),
            ("B.test", "https://api.b.TEST", true),
            ("*.b.test", "https://api.b.test", true),
            (".b.test", "https://b.test", false),
            ("b.test", "https://ab.test", false),
            (", ,/", "https://api.b.test", false),
        ] {
            let proxy = proxy_for(&server.parse().unwrap(), "proxy.test:3128", list);
            let expected = (!is_exempt).then(|| Uri::from_static("http://proxy.test:3128"));
            assert_eq!(proxy, expected, "{list} {server}");
        }
    }
}
