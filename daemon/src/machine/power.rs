//! Rebooting through logind, which honours the kubelet's graceful-shutdown lock.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use zbus::{DynamicType, Message, connection::Builder};

/// In early boot the bus's socket exists long before anything answers on it.
const TIMEOUT: Duration = Duration::from_secs(20);

async fn call(method: &str, body: &(impl Serialize + DynamicType)) -> Result<Message> {
    let calling = async {
        let bus = Builder::system().build().await?;
        let (service, path) = ("org.freedesktop.login1", "/org/freedesktop/login1");
        let interface = Some("org.freedesktop.login1.Manager");
        bus.call_method(Some(service), path, interface, method, body)
            .await
    };
    Ok(tokio::time::timeout(TIMEOUT, calling).await??)
}

/// Who blocks a shutdown, and why. logind itself waits for those who only delay it.
pub async fn inhibitors() -> Result<Vec<String>> {
    let reply = call("ListInhibitors", &()).await?;
    let locks: Vec<(String, String, String, String, u32, u32)> = reply.body().deserialize()?;
    let blocking = locks.into_iter().filter(|(what, _, _, mode, ..)| {
        mode.starts_with("block") && what.split(':').any(|what| what == "shutdown")
    });
    let named = blocking.map(|(_, who, why, ..)| format!("{who} ({why})"));
    Ok(named.collect())
}

pub async fn reboot() -> Result<()> {
    let interactive = false;
    call("Reboot", &interactive).await.map(drop)
}
