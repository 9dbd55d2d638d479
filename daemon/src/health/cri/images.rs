//! The runtime's images, and pulling one.

use std::time::Duration;

use anyhow::Result;
use prost::Message;

use super::Runtime;
use crate::health::{socket::ask, with_timeout};

#[derive(Clone, Debug)]
pub struct Image {
    /// Each as `REGISTRY/REPOSITORY@DIGEST`. An image that was never pulled has none.
    pub repo_digests: Vec<String>,
    pub size: u64,
    pub is_in_use: bool,
}

/// It has no `Debug`, so that no log can show it.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Login {
    #[prost(string, tag = 1)]
    pub username: String,
    #[prost(string, tag = 2)]
    pub password: String,
}

#[derive(Message)]
struct Images {
    #[prost(message, repeated, tag = 1)]
    items: Vec<ListedImage>,
}

#[derive(Message)]
struct ListedImage {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(string, repeated, tag = 3)]
    repo_digests: Vec<String>,
    #[prost(uint64, tag = 4)]
    size: u64,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = 1)]
    items: Vec<ListedContainer>,
}

#[derive(Message)]
struct ListedContainer {
    /// The image's ID, or one of its digests.
    #[prost(string, tag = 5)]
    image_ref: String,
}

#[derive(Message)]
#[prost(skip_debug)]
struct PullRequest {
    #[prost(message, required, tag = 1)]
    image: ImageSpec,
    #[prost(message, optional, tag = 2)]
    auth: Option<Login>,
}

#[derive(Message)]
struct ImageSpec {
    #[prost(string, tag = 1)]
    image: String,
}

pub async fn images(socket: &str) -> Result<Vec<Image>> {
    let asking = async {
        let mut runtime = Runtime::connect(socket).await?;
        let images: Images = runtime.call("ImageService/ListImages", ()).await?;
        let containers: Containers = runtime.call("RuntimeService/ListContainers", ()).await?;
        let describe = |image: ListedImage| Image {
            is_in_use: containers.items.iter().any(|container| {
                container.image_ref == image.id || image.repo_digests.contains(&container.image_ref)
            }),
            repo_digests: image.repo_digests,
            size: image.size,
        };
        Ok(images.items.into_iter().map(describe).collect())
    };
    ask(socket, asking).await
}

pub async fn pull(socket: &str, image: &str, auth: Option<Login>, timeout: Duration) -> Result<()> {
    let image = ImageSpec {
        image: image.into(),
    };
    let pulling = async {
        let mut runtime = Runtime::connect(socket).await?;
        runtime
            .call("ImageService/PullImage", PullRequest { image, auth })
            .await
    };
    with_timeout(timeout, pulling).await?
}
