//! `spec.files`, `spec.units` and `spec.packages` of a MachineConfig: the plain-text form.

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{disruption::UNIT_NAME, schema::is_default};
use crate::limits;

/// Components with no control character, none of which is `.` or `..`.
const PATH: &str = r"^(/(\.?[^/.\p{Cc}]|\.\.[^/\p{Cc}])[^/\p{Cc}]*)+$";
/// Octal, with a leading zero.
const MODE: &str = "^0o?0*[0-7]{1,3}$";
const ACCOUNT: &str = "^[A-Za-z0-9_@$][A-Za-z0-9._@$-]*$";
const BLOCK: &str = "^[A-Za-z0-9._-]{1,63}$";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("(has(self.text) ? 1 : 0) + (has(self.template) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.download) ? 1 : 0) + (has(self.absent) && self.absent ? 1 : 0) == 1")
        .message("give the file either text or absent: true, or else a template, a secret or a download"),
    validation = Rule::new("!(has(self.block) || has(self.absent) && self.absent) || !(has(self.mode) || has(self.user) || has(self.group))")
        .message("mode, user and group do not go with block or absent"),
    validation = Rule::new("!(has(self.block) && has(self.secret))")
        .message("a secret needs a whole file, not a block"),
    validation = Rule::new("!(has(self.block) && has(self.download))")
        .message("a download needs a whole file, not a block")
)]
pub struct PlainFile {
    /// An absolute path.
    #[schemars(pattern(PATH), length(max = 4095))]
    pub path: String,
    /// The contents, exactly as written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// In place of `text`: Jinja, which each node fills in from `node.name`, `node.address`, `node.arch`, `node.labels` and `node.annotations`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// In place of `text`: the value of a Secret in `refit-system`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretKey>,
    /// In place of `text`: where the node fetches the file. It takes the entry for its `arch`, or else the one with none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = limits::DOWNLOADS_PER_FILE))]
    pub download: Option<Vec<PlainDownload>>,
    /// In place of `text`: the file, or the block, must not exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent: Option<bool>,
    /// Manages only the lines between `# BEGIN refit NAME` and `# END refit NAME`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(BLOCK))]
    pub block: Option<String>,
    /// Such as `"0755"`. The default is 0644, or 0600 for a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "mode")]
    pub mode: Option<NumberOrText>,
    /// The owner, by name or number. The default is root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "account")]
    pub user: Option<NumberOrText>,
    /// The group, by name or number. The default is root's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "account")]
    pub group: Option<NumberOrText>,
    /// What puts a change into effect. `{}` is no action. Left out, the table of costs decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_change: Option<OnChange>,
}

impl PlainFile {
    /// The Secrets of its contents and of its downloads.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretKey> {
        let downloads = self.download.iter().flatten();
        self.secret
            .iter()
            .chain(downloads.flat_map(|download| &download.secret))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.url) ? has(self.sha256) && !has(self.image) : has(self.image) && has(self.member) && !has(self.sha256)")
        .message("give the download either url and sha256, or image and member")
)]
pub struct PlainDownload {
    /// The processor, as in the label `kubernetes.io/arch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    /// An `http` or `https` URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The SHA-256 of what the URL serves, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// In place of `url`: an image, as `REGISTRY/NAME@sha256:HEX`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The file to take from the image, or from a tar archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// A Secret in `refit-system` with an `Authorization` value or a Docker config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("!(has(self.version) && has(self.absent) && self.absent)")
        .message("give the package version or absent: true, not both")
)]
pub struct PlainPackage {
    /// As the node's package manager names it.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// The exact version. Left out, any that is installed stays, and otherwise the newest is installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The package must not be installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent: Option<bool>,
    /// What a change takes, besides what the package's own scripts do and what the table of costs says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_change: Option<OnChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key in its `data`.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
    /// Set by the agent, in a rendered config only: which copy of the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OnChange {
    /// Units to restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(UNIT_NAME)))]
    pub restart: Vec<String>,
    /// Units to reload. One that cannot reload is restarted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(UNIT_NAME)))]
    pub reload: Vec<String>,
    /// Whether to drain the node first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: bool,
    /// Whether to drain and reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.text) || has(self.template) || has(self.enabled)")
        .message("give the unit text, enabled or both"),
    validation = Rule::new("!(has(self.text) && has(self.template))")
        .message("give the unit text or template, not both")
)]
pub struct PlainUnit {
    /// The unit, with its type suffix.
    #[schemars(pattern(UNIT_NAME), length(max = 255))]
    pub name: String,
    /// The unit file. Left out, it is the one that the node has. A change restarts the unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub text: Option<String>,
    /// In place of `text`: Jinja, as for a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub template: Option<String>,
    /// `true` enables and starts it, and `false` disables and stops it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NumberOrText {
    Number(i64),
    Text(String),
}

/// The bounds apply to numbers only, and the pattern to text only.
fn number_or_text(maximum: u32, pattern: &str) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 0,
        "maximum": maximum,
        "pattern": pattern,
    })
}

fn mode(_: &mut SchemaGenerator) -> Schema {
    number_or_text(0o777, MODE)
}

fn account(_: &mut SchemaGenerator) -> Schema {
    number_or_text(u32::MAX - 1, ACCOUNT)
}
