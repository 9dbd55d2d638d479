//! The device that resets a node whose kernel or systemd hangs. systemd feeds it.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;

use super::systemd::Systemd;

const DEVICE: &str = "/sys/class/watchdog/watchdog0";
/// Exists while systemd uses the watchdog only because the guard told it to.
const BORROWED: &str = "/run/refit/watchdog";
/// The bit of `bootstatus` that the kernel calls `WDIOF_CARDRESET`.
const CARD_RESET: u32 = 0x20;
/// The guard starts along with udev, which loads the driver.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(20);

fn attribute(name: &str) -> Option<String> {
    let text = fs::read_to_string(Path::new(DEVICE).join(name)).ok()?;
    Some(text.trim().to_owned())
}

/// Whether the node has a watchdog that nothing uses, and that can be stopped again.
pub fn is_free() -> bool {
    let is = |name, value: &str| attribute(name).is_some_and(|found| found == value);
    is("state", "inactive") && is("nowayout", "0")
}

/// Whether the watchdog ended the last boot. Not every driver can tell.
pub async fn has_fired() -> bool {
    let status = async {
        loop {
            match attribute("bootstatus") {
                Some(status) => return status.parse::<u32>().unwrap_or_default(),
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    let status = tokio::time::timeout(DRIVER_TIMEOUT, status).await;
    status.is_ok_and(|status| status & CARD_RESET != 0)
}

/// Starts the watchdog with this timeout, or stops it. A timeout that the node set itself stays.
pub async fn set(timeout: Option<Duration>) -> Result<()> {
    let borrowed = Path::new(BORROWED).exists();
    if timeout.is_none() && !borrowed {
        return Ok(());
    }
    let systemd = Systemd::connect(Path::new("/")).await?;
    let Some(timeout) = timeout else {
        // A config may have set `nowayout` since. Left unfed, the device would reset the node.
        if attribute("nowayout").is_some_and(|value| value == "1") {
            tracing::warn!(
                "the hardware watchdog cannot be stopped, so systemd goes on feeding it"
            );
        } else {
            systemd.set_watchdog_timeout(Duration::ZERO).await?;
            tracing::info!("stopped the hardware watchdog");
        }
        return Ok(fs::remove_file(BORROWED)?);
    };
    if systemd.watchdog_timeout().await?.is_zero() {
        fs::write(BORROWED, "")?;
        systemd.set_watchdog_timeout(timeout).await?;
        tracing::info!("a hang of {} s now resets the node", timeout.as_secs());
    }
    Ok(())
}
