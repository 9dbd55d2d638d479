//! Budgets and waves, as Kubernetes writes them: `2` or `"10%"`.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A number of nodes, or a share of a pool.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display, JsonSchema,
)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
#[schemars(inline, schema_with = "schema", description = "")]
pub enum NodeCount {
    Nodes(u32),
    #[display("{_0}%")]
    Percent(u16),
}

impl NodeCount {
    pub fn rounded_down(self, members: usize) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(share) => members * usize::from(share) / 100,
        }
    }

    pub fn rounded_up(self, members: usize) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(share) => (members * usize::from(share)).div_ceil(100),
        }
    }
}

impl TryFrom<IntOrString> for NodeCount {
    type Error = String;

    fn try_from(value: IntOrString) -> Result<Self, String> {
        let (count, shown) = match value {
            IntOrString::Int(count) => (count.try_into().ok().map(Self::Nodes), count.to_string()),
            IntOrString::String(text) => {
                let digits = text.strip_suffix('%').filter(|digits| digits.len() <= 3);
                let share = digits.and_then(|digits| digits.parse().ok());
                (share.map(Self::Percent), format!("{text:?}"))
            }
        };
        count
            .ok_or_else(|| format!("invalid number of nodes {shown}: use a form like 2 or \"10%\""))
    }
}

impl From<NodeCount> for IntOrString {
    fn from(count: NodeCount) -> Self {
        match count {
            NodeCount::Nodes(count) => Self::Int(count.try_into().unwrap_or(i32::MAX)),
            NodeCount::Percent(_) => Self::String(count.to_string()),
        }
    }
}

/// The bounds apply to numbers only, and the pattern to strings only.
fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 0,
        "maximum": i32::MAX,
        "pattern": "^[0-9]{1,3}%$",
    })
}
