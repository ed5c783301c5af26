//! A node agent with no kube crate: `reqwest_agent NODE SERVER_URL CA_FILE TOKEN_FILE`.
//!
//! It only pretends to run the pods that are bound to that node, so use a node that has no real
//! agent.

use podstatus::status::{Action, action_for};
use podstatus::{Config, Transport, Writer, interop};
use reqwest::{Certificate, Client, Method};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{fs, time::Duration};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
struct PodList {
    items: Vec<Pod>,
}

/// The agent's own types. The writer needs the whole metadata and spec.
#[derive(Deserialize, Serialize)]
struct Pod {
    metadata: Value,
    spec: Value,
    /// `action_for` reads this, to see whether the pod has ended.
    status: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    container_statuses: Vec<Value>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let usage = "usage: reqwest_agent NODE SERVER_URL CA_FILE TOKEN_FILE";
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [node, server, ca_file, token_file] = arguments.try_into().map_err(|_| usage)?;
    #[allow(deprecated, reason = "any provider will do, and ring is the quickest to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .tls_certs_only(Certificate::from_pem_bundle(&fs::read(ca_file)?)?)
        .http2_keep_alive_interval(Duration::from_secs(5))
        .build()?;
    // The token is read each time, so that it can rotate.
    let request = move |method: Method, path: &str| {
        let token = fs::read_to_string(&token_file)?;
        Result::Ok(client.request(method, format!("{server}{path}")).bearer_auth(token.trim()))
    };

    let writers_request = request.clone();
    let transport = Transport::new(move |http_request| {
        let (head, body) = http_request.into_parts();
        let builder = writers_request(head.method, &head.uri.to_string());
        async move { Result::Ok(builder?.headers(head.headers).body(body).send().await?.into()) }
    });
    let writer = Writer::with_transport(transport, Config::for_node(&node))?;

    // To keep the example short, it polls the server's cache each second. A real agent watches.
    let on_node = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}&resourceVersion=0");
    let sync_all = async || {
        let answer =
            request(Method::GET, &on_node)?.timeout(Duration::from_secs(10)).send().await?;
        for pod in answer.error_for_status()?.json::<PodList>().await?.items {
            sync(&writer, &pod).unwrap_or_else(|error| eprintln!("{error}"));
        }
        Result::Ok(())
    };
    let mut interrupted = Box::pin(tokio::signal::ctrl_c());
    while tokio::time::timeout(Duration::from_secs(1), &mut interrupted).await.is_err() {
        sync_all().await.unwrap_or_else(|error| eprintln!("{error}"));
    }
    for unconfirmed in writer.shutdown(Duration::from_secs(5)).await {
        eprintln!("{unconfirmed}");
    }
    Ok(())
}

fn sync(writer: &Writer, own: &Pod) -> Result<()> {
    let pod = interop::pod(own)?;
    let action = action_for(&pod);
    if action == Action::Ignore {
        return Ok(());
    }
    let handle = writer.track(&pod)?;
    if action == Action::Stop {
        // A real agent first stops the containers, waits for their exits, and reports those.
        handle.finish();
        return Ok(());
    }
    // A real agent gives the time at which its runtime started the container.
    let state = json!({"running": {"startedAt": own.metadata["creationTimestamp"]}});
    let running = own.spec["containers"].as_array().into_iter().flatten().map(|container| {
        let id = format!("pretend://{}", container["name"].as_str().unwrap_or_default());
        json!({"name": container["name"], "containerID": id, "ready": true, "state": state})
    });
    let seen = Status { container_statuses: running.collect() };
    handle.report(interop::status(&seen)?)?;
    Ok(())
}
