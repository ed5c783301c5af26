//! What else a kubeconfig or the environment can say about the way to the server.

use super::relay::{Greeting, Relay};
use super::{burst, impersonating, run_again, track_new};
use crate::support::*;
use podstatus::{ConfigError, Obstacle, Transport, Writer};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn each_kind_of_proxy_carries_one_connection() {
    let world = World::real().await;
    let created = world.create_many(1).await;
    for (scheme, user, greeting) in [
        ("http", "me:p%40ss@", Greeting::Connect),
        ("http", "me:p@ss@", Greeting::Connect),
        ("https", "", Greeting::Connect),
        ("socks5", "", Greeting::Socks5),
    ] {
        let mut cluster = world.direct_config().await;
        let proxy = Relay::start(&cluster.cluster_url, greeting, scheme == "https").await;
        cluster.proxy_url = Some(format!("{scheme}://{user}{}", proxy.address).parse().unwrap());
        let writer = Writer::start(cluster, world.config()).unwrap();
        burst(&[writer.track(&created[0]).unwrap()], scheme).await;
        assert_eq!(proxy.accepted(), 1, "{scheme}");
        assert_eq!(proxy.last_greeting().contains("Basic bWU6cEBzcw=="), !user.is_empty());
    }
}

#[tokio::test]
async fn a_proxy_of_an_unknown_kind_is_an_error_that_hides_its_password() {
    let mut cluster = kube::Config::new("https://127.0.0.1".parse().unwrap());
    cluster.root_cert = Some(Vec::new());
    cluster.proxy_url = Some("ftp://me:secret@127.0.0.1".parse().unwrap());
    let error = Transport::from_kube_config(cluster).unwrap_err();
    assert!(matches!(error, ConfigError::Client(_)));
    assert!(!format!("{error} {error:?}").contains("secret"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn the_environments_proxy_is_used_for_any_server_but_one_on_loopback() {
    if let Ok(server) = std::env::var("PODSTATUS_CHILD_SERVER") {
        let mut cluster = kube::Config::infer().await.unwrap();
        cluster.cluster_url = server.parse().unwrap();
        cluster.tls_server_name = Some("localhost".into());
        let client = Transport::from_kube_config(cluster).unwrap().kube_client();
        client.apiserver_version().await.unwrap();
        return;
    }
    let world = World::real().await;
    let server = world.direct_config().await.cluster_url;
    for (url, connections) in [(&*server.to_string(), 0), ("https://behind-the-proxy.test", 1)] {
        let proxy = Relay::start(&server, Greeting::Connect, false).await;
        let variables = [
            ("PODSTATUS_CHILD_SERVER", url),
            ("KUBECONFIG", &world.node_kubeconfig()),
            ("HTTPS_PROXY", &proxy.address),
            ("NO_PROXY", "other.test"),
        ];
        run_again("the_environments_proxy_is_used", &variables).await;
        assert_eq!(proxy.accepted(), connections, "{url}");
    }

    // A kubeconfig's own proxy is used even for loopback, and even if the environment names it too.
    let proxy = Relay::start(&server, Greeting::Connect, false).await;
    let (url, path) = (format!("http://{}", proxy.address), world.node_kubeconfig());
    let mut kubeconfig = kube::config::Kubeconfig::read_from(&path).unwrap();
    kubeconfig.clusters[0].cluster.as_mut().unwrap().proxy_url = Some(url.clone());
    let path = format!("{path}.with-proxy.{}", world.namespace);
    std::fs::write(&path, serde_json::to_vec(&kubeconfig).unwrap()).unwrap();
    let server = server.to_string();
    let variables =
        [("PODSTATUS_CHILD_SERVER", &*server), ("KUBECONFIG", &path), ("HTTPS_PROXY", &url)];
    run_again("the_environments_proxy_is_used", &variables).await;
    assert_eq!(proxy.accepted(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn impersonation_and_the_tls_server_name_are_heeded() {
    let world = World::real().await;
    let start = |node: &str, server_name: &str| {
        let mut cluster = impersonating(node);
        cluster.tls_server_name = Some(server_name.into());
        Writer::start(cluster, world.config()).unwrap()
    };
    let writer = start(&world.node, "localhost");
    burst(&track_new(&world, &writer, 1).await, "as the node").await;

    let last_error = |writer: &Writer| writer.stats().watch.unwrap().last_error;
    let stranger = start("stranger", "localhost");
    until(async || matches!(last_error(&stranger), Some(Obstacle::NotPermitted { .. }))).await;
    let misnamed = start(&world.node, "other.test");
    until(async || last_error(&misnamed).is_some()).await;
    assert!(last_error(&misnamed).unwrap().to_string().contains("other.test"));
}
