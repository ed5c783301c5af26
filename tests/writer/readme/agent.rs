use podstatus::k8s_openapi::api::core::v1::{Container, Pod};
use podstatus::supervisor::{Exit, container_status};
use podstatus::{Error, Writer};
use std::time::SystemTime;

async fn report_one_run(writer: &Writer, pod: &Pod, container: &Container) -> Result<(), Error> {
    let handle = writer.track(pod)?;
    let status = container_status::current(&handle.status(), container);

    // The container has started. The call returns at once, and the pod becomes Running.
    let status = container_status::running(&status, "example://1", SystemTime::now());
    handle.report([status.clone()])?;

    // Its readiness probe has passed. Each call returns a ticket, which you can await to know that
    // the change is stored.
    handle.set_container_ready("example://1", true).await?;

    // It has exited, and nothing of the pod runs any more. The pod becomes Succeeded.
    handle.report([container_status::terminated(&status, &Exit::code(0), SystemTime::now())])?;
    handle.finish().await
}
