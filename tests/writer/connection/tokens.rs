//! The credentials that a kubeconfig can name, as people save them, and which of them are sent.

use crate::support::*;
use http::{Request, Response, header::AUTHORIZATION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podstatus::{ConfigError, Transport};
use serde_json::{Value, json};
use std::{convert::Infallible, fs, future::ready, path::PathBuf, process::Command};

/// A server on loopback that answers with each request's `Authorization`, and a folder for files.
struct Echo {
    url: http::Uri,
    folder: PathBuf,
}

impl Echo {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let echo = service_fn(|request: Request<_>| {
            let given = request.headers().get(AUTHORIZATION).map(|value| value.to_str().unwrap());
            ready(Ok::<_, Infallible>(Response::new(given.unwrap_or_default().to_owned())))
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), echo));
            }
        });
        let folder = PathBuf::from(format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), address.port()));
        fs::create_dir_all(&folder).unwrap();
        Self { url: format!("http://{address}").parse().unwrap(), folder }
    }

    fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.folder.join(name), bytes).unwrap();
        self.folder.join(name)
    }

    /// Runs openssl in the folder, and returns the text of the file `output`.
    fn openssl(&self, arguments: &str, output: &str) -> String {
        let new_key = " -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        let all = arguments.to_owned() + if arguments.starts_with("req") { new_key } else { "" };
        let run = Command::new("openssl").current_dir(&self.folder).args(all.split(' ')).output();
        assert!(run.unwrap().status.success(), "openssl {all}");
        fs::read_to_string(self.folder.join(output)).unwrap()
    }

    fn config(&self, user: Value) -> kube::Config {
        let mut config = kube::Config::new(self.url.clone());
        config.root_cert = Some(Vec::new());
        config.auth_info = typed(user);
        config
    }

    fn client(&self, user: Value) -> Result<kube::Client, ConfigError> {
        Ok(Transport::from_kube_config(self.config(user))?.kube_client())
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}

async fn sent(client: &kube::Client) -> String {
    client.request_text(Request::new(Vec::new())).await.unwrap()
}

#[tokio::test]
async fn a_token_is_read_as_editors_and_shells_save_it() {
    let echo = Echo::start().await;
    for text in ["a.b", "a.b\n", "a.b\r\n", " a.b \n\n", "\u{feff}a.b\r\n"] {
        let client = echo.client(json!({"tokenFile": echo.save("token", text)})).unwrap();
        assert_eq!(sent(&client).await, "Bearer a.b", "{text:?}");
    }
    assert_eq!(sent(&echo.client(json!({"token": "a.b\n"})).unwrap()).await, "Bearer a.b");
}

#[tokio::test]
async fn a_file_that_holds_no_token_is_an_error_that_names_it_and_not_its_text() {
    let echo = Echo::start().await;
    for bytes in [&b"\n"[..], b"hush\nhush\n", b"\xff\xfeh\0u\0s\0h\0"] {
        let path = echo.save("token", bytes);
        let error = echo.client(json!({"tokenFile": path})).err().unwrap().to_string();
        assert!(error.contains(path.to_str().unwrap()) && !error.contains("hush"), "{error}");
    }
}

#[tokio::test]
async fn of_several_tokens_the_one_that_client_go_takes_is_sent() {
    let echo = Echo::start().await;
    let (file, missing) = (echo.save("token", "file"), echo.folder.join("missing"));
    for (user, expected) in [
        (json!({"token": "inline", "tokenFile": file}), "Bearer file"),
        (json!({"token": "inline", "tokenFile": missing}), "Bearer inline"),
        (json!({"token": "inline", "username": "", "password": ""}), "Bearer inline"),
        (json!({"token": "", "tokenFile": "", "client-certificate": "", "client-key": ""}), ""),
    ] {
        assert_eq!(sent(&echo.client(user.clone()).unwrap()).await, expected, "{user}");
    }
}

#[tokio::test]
async fn the_last_good_token_stays_while_its_file_is_empty() {
    let echo = Echo::start().await;
    let client = echo.client(json!({"tokenFile": echo.save("token", "old")})).unwrap();
    for (text, expected) in [("", "Bearer old"), ("new\n", "Bearer new")] {
        echo.save("token", text);
        // The files are due to be read again.
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(3)).await;
        tokio::time::resume();
        assert_eq!(sent(&client).await, expected);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_plugin_that_caches_its_token_is_not_run_for_each_request_of_its_last_minute() {
    let echo = Echo::start().await;
    let expires = Timestamp::now() + SignedDuration::from_secs(55);
    let issued = json!({"status": {"token": "cached", "expirationTimestamp": expires}});
    let runs = echo.save("runs", "");
    let args = json!(["-c", r#"echo >>"$0"; echo "$1""#, runs, issued.to_string()]);
    let plugin = json!({"command": "sh", "args": args, "interactiveMode": "Never"});
    let client = echo.client(json!({"exec": plugin})).unwrap();
    assert_eq!(fs::read(&runs).unwrap().len(), 1);
    for _ in 0..60 {
        assert_eq!(sent(&client).await, "Bearer cached");
    }
    assert!(fs::read(&runs).unwrap().len() <= 10);
}

#[tokio::test]
async fn a_token_is_renewed_though_the_authoritys_file_has_gone() {
    let echo = Echo::start().await;
    let mut config = echo.config(json!({"tokenFile": echo.save("token", "old")}));
    let authority = echo.openssl("req -x509 -subj /CN=a -keyout key -out ca", "ca");
    config.root_cert_file = Some(echo.save("authority", authority));
    let client = Transport::from_kube_config(config).unwrap().kube_client();
    fs::remove_file(echo.folder.join("authority")).unwrap();
    echo.save("token", "new");
    until(async || sent(&client).await == "Bearer new").await;
}

#[tokio::test]
async fn a_certificate_may_be_wrapped_or_share_its_file_with_its_request() {
    let echo = Echo::start().await;
    let request = echo.openssl("req -new -subj /CN=a -keyout other -out request", "request");
    let certificate = echo.openssl("req -x509 -subj /CN=a -keyout key -out pem", "pem");
    let both = echo.save(
        "both",
        request + &certificate + &fs::read_to_string(echo.folder.join("key")).unwrap(),
    );
    let wrapped = |name| echo.openssl(&format!("base64 -in {name} -out wrapped"), "wrapped");
    for user in [
        json!({"client-certificate": both, "client-key": both}),
        json!({"client-certificate-data": wrapped("pem"), "client-key-data": wrapped("key")}),
    ] {
        assert_eq!(sent(&echo.client(user).unwrap()).await, "");
    }
}

#[tokio::test]
async fn a_server_needs_no_scheme() {
    let echo = Echo::start().await;
    let mut config = echo.config(json!({"token": "a"}));
    (config.cluster_url, config.root_cert) =
        (echo.url.authority().unwrap().as_str().parse().unwrap(), None);
    assert_eq!(sent(&Transport::from_kube_config(config).unwrap().kube_client()).await, "Bearer a");
}

#[cfg(unix)]
#[tokio::test]
async fn a_plugins_token_may_never_expire() {
    let echo = Echo::start().await;
    let issued = json!({"status": {"token": "a", "expirationTimestamp": "9999-12-31T23:59:59Z"}});
    let plugin =
        json!({"command": "echo", "args": [issued.to_string()], "interactiveMode": "Never"});
    assert_eq!(sent(&echo.client(json!({"exec": plugin})).unwrap()).await, "Bearer a");
}
