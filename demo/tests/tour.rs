//! The demo checks each claim that it prints, so running it is the test.

use anyhow::Result;
use refit_tests::Lab;

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_demo() -> Result<()> {
    refit_demo::tour(Lab::cluster()).await.map(drop)
}
