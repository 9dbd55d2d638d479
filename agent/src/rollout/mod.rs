//! Moves nodes to their pool's target.

pub async fn run(_: crate::seam::Context) {
    std::future::pending().await
}

pub async fn release(_: &kube::Client) -> anyhow::Result<()> {
    Ok(())
}
