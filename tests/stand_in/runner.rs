//! Sends the rows to a server and compares.

use http_body_util::BodyExt;
use kube::Client;
use serde_json::{Deserializer, Value, json};

use super::row::{Effect, Row, get};

pub(crate) struct Server {
    pub(crate) admin: Client,
    pub(crate) node: Client,
    pub(crate) namespace: String,
    pub(crate) minor: u32,
}

#[derive(Default)]
struct Subject {
    collection: &'static str,
    name: &'static str,
    created_version: String,
    /// Null if there is no such object.
    object: Value,
}

impl Server {
    pub(crate) async fn check(&self, rows: Vec<Row>) {
        let mut subject = Subject::default();
        let mut failures = Vec::new();
        for row in rows.iter().filter(|row| row.first_minor <= self.minor) {
            if let Some(place) = row.new_subject {
                (subject.collection, subject.name) = place;
                subject.object = self.read(&subject).await;
            }
            let (code, answer) = self.send(row, &subject).await;
            let after = self.read(&subject).await;
            let mut expect = |what: &str, actual: &Value, expected: &Value| {
                if actual != expected {
                    let (actual, expected) = (actual.to_string(), expected.to_string());
                    failures.push(format!(
                        "{}: {what} is {actual:.900}, not {expected:.900}",
                        row.written_at
                    ));
                }
            };

            expect("the code", &code.into(), &row.code.into());
            expect(
                "the reason",
                &answer["reason"].as_str().unwrap_or_default().into(),
                &row.reason.into(),
            );
            let message_part = self.fill_in(row.message_part, &subject);
            if !answer["message"].as_str().unwrap_or_default().contains(&message_part) {
                expect("the message", &answer["message"], &message_part.into());
            }
            for (pointer, expected) in &row.answer_parts {
                let expected = self.fill_in(&expected.to_string(), &subject).parse().unwrap();
                expect(pointer, answer.pointer(pointer).unwrap_or_default(), &expected);
            }
            let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
            match &row.effect {
                Effect::Nothing => expect("the object", &after, &subject.object),
                Effect::Removes => expect("the object", &after, &Value::Null),
                Effect::Stores(fields) => {
                    expect(
                        "the status",
                        &replace_fields(&after["status"], &json!({})),
                        &replace_fields(&subject.object["status"], fields),
                    );
                    expect("the answer", &answer, &after);
                    expect(
                        "'has a new version'",
                        &(version(&after) != version(&subject.object)).into(),
                        &true.into(),
                    );
                }
            }

            if code == 201 {
                subject.created_version = version(&after).as_str().unwrap().into();
            }
            subject.object = after;
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    async fn read(&self, subject: &Subject) -> Value {
        match self.send(&get("/$NAME"), subject).await {
            (200, object) => object,
            (404, _) => Value::Null,
            other => panic!("reading {}: {other:?}", subject.name),
        }
    }

    async fn send(&self, row: &Row, subject: &Subject) -> (u16, Value) {
        let request = http::Request::builder()
            .method(row.method)
            .uri(self.fill_in(&row.path, subject))
            .header("content-type", &row.content_type)
            .header("accept", row.accept)
            .body(self.fill_in(&row.body, subject).into_bytes().into())
            .unwrap();
        let client = if row.from_node { &self.node } else { &self.admin };
        let response = client
            .send(request)
            .await
            .unwrap_or_else(|error| panic!("{}: {error:?}", row.written_at));
        let code = response.status().as_u16();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        let mut values: Vec<Value> =
            Deserializer::from_slice(&body).into_iter().map(Result::unwrap).collect();
        let is_event_stream = code == 200 && row.path.contains("watch=true");
        (code, if is_event_stream { values.into() } else { values.remove(0) })
    }

    fn fill_in(&self, template: &str, subject: &Subject) -> String {
        let metadata = |field: &str| subject.object["metadata"][field].as_str().unwrap_or_default();
        template
            .replace("$ALL", subject.collection)
            .replace("$NAMESPACE", &self.namespace)
            .replace("$NAME", subject.name)
            .replace("$UID", metadata("uid"))
            .replace("$VERSION", metadata("resourceVersion"))
            .replace("$CREATED", &subject.created_version)
    }
}

fn replace_fields(status: &Value, fields: &Value) -> Value {
    let mut status = status.as_object().cloned().unwrap_or_default();
    status.extend(fields.as_object().unwrap().clone());
    status.retain(|_, value| !value.is_null());
    json!(status)
}
