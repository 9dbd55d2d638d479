//! What a probe pod asks of the witness.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_proto::node::witness::{ANSWER_ANNOTATION, REQUEST_ANNOTATION, Testimony};

/// A node chooses the token, and the answer repeats it.
const TOKEN_LIMIT: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub pod: String,
    pub uid: String,
    pub token: String,
    /// As the pod's node reports it.
    pub address: String,
}

impl Request {
    /// The request that has no answer yet. It waits until the pod has an address.
    pub fn of(pod: &Pod) -> Option<Self> {
        let token = pod.annotations().get(REQUEST_ANNOTATION)?;
        let answer = pod.annotations().get(ANSWER_ANNOTATION);
        let answer = answer.and_then(|json| serde_json::from_str::<Testimony>(json).ok());
        let is_answered = answer.is_some_and(|answer| answer.token == *token);
        if is_answered || !(1..=TOKEN_LIMIT).contains(&token.len()) {
            return None;
        }
        Some(Self {
            pod: pod.name_any(),
            uid: pod.uid()?,
            token: token.clone(),
            address: pod.status.as_ref()?.pod_ip.clone()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_token_gets_one_answer() {
        let long = "x".repeat(TOKEN_LIMIT + 1);
        for (token, answer, address, asks) in [
            ("2", "", Some("192.0.2.1"), true),
            ("2", r#"{"token":"1"}"#, Some("192.0.2.1"), true),
            ("2", r#"{"token":"2"}"#, Some("192.0.2.1"), false),
            ("2", "", None, false),
            (&long, "", Some("192.0.2.1"), false),
        ] {
            let annotations = json!({REQUEST_ANNOTATION: token, ANSWER_ANNOTATION: answer});
            let pod = json!({
                "metadata": {"name": "a", "uid": "1", "annotations": annotations},
                "status": {"podIP": address},
            });
            let request = Request::of(&serde_json::from_value(pod).unwrap());
            assert_eq!(request.is_some(), asks, "{token} {answer} {address:?}");
        }
    }
}
