//! Holds the stand-in to the real API server: both must give the answers in one table.

mod stand_in {
    mod faults;
    mod many_nodes;
    pub(crate) mod row;
    pub(crate) mod runner;
    mod simulation;
    pub(crate) mod table;
}

use std::{env, path::Path};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use podstatus::testing::StandIn;
use serde_json::json;
use stand_in::{
    runner::Server,
    table::{self, NODE},
};

#[tokio::test(start_paused = true)]
async fn the_stand_in_answers_as_the_table_says() {
    let stand_in = StandIn::new();
    let server = Server {
        admin: stand_in.client(),
        node: stand_in.node_client(NODE),
        namespace: "any".into(),
        // It is 1.34 but for the newer fields of a Node, which it checks as 1.36 does.
        minor: 36,
    };
    server.check(table::rows()).await;
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn the_real_server_answers_as_the_table_says() {
    let setting = |name: &str| {
        env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/cluster"))
    };
    let admin = connect(setting("PODSTATUS_ADMIN_KUBECONFIG")).await;
    let node = connect(
        Path::new(&setting("PODSTATUS_NODE_KUBECONFIGS")).join(format!("{NODE}.kubeconfig")),
    )
    .await;
    let minor =
        admin.apiserver_version().await.unwrap().minor.trim_end_matches('+').parse().unwrap();

    let namespace =
        serde_json::from_value(json!({"metadata": {"generateName": "stand-in-"}})).unwrap();
    let namespace =
        Api::<Namespace>::all(admin.clone()).create(&Default::default(), &namespace).await.unwrap();
    Server { admin, node, namespace: namespace.metadata.name.unwrap(), minor }
        .check(table::rows())
        .await;
}

async fn connect(kubeconfig: impl AsRef<Path>) -> Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.default_retry = false;
    config.proxy_url = None;
    Client::try_from(config).unwrap()
}
