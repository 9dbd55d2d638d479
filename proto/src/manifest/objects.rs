//! The objects that affect what nodes run, from files or from a cluster.

use std::{collections::BTreeMap, sync::LazyLock};

use crate::{
    api::{
        ContainerRuntimeConfig, ControllerConfig, ControllerConfigSpec, KubeletConfig,
        MACHINE_CONFIGURATION, MachineConfig, MachineConfigPool, MachineConfiguration,
        NodeDisruptionPolicy, names::CONTROLLER_CONFIG,
    },
    problem::ObjectRef,
    render::Inputs,
};

macro_rules! object {
    ($($variant:ident($kind:ident),)*) => {
        /// An object of one of the kinds that people write.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object {
            $($variant(Box<$kind>),)*
        }

        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Self::$variant(Box::new(object))
            }
        })*

        impl Object {
            pub const KINDS: &[&str] = &[$(stringify!($kind),)*];

            pub fn reference(&self) -> ObjectRef {
                match self {
                    $(Self::$variant(object) => ObjectRef::of(&**object),)*
                }
            }

            pub(super) fn from_value(
                kind: &str,
                value: serde_json::Value,
            ) -> Option<Result<Self, serde_path_to_error::Error<serde_json::Error>>> {
                match kind {
                    $(stringify!($kind) => {
                        Some(serde_path_to_error::deserialize(value).map(Self::$variant))
                    })*
                    _ => None,
                }
            }
        }
    };
}

object! {
    MachineConfig(MachineConfig),
    Pool(MachineConfigPool),
    Kubelet(KubeletConfig),
    Runtime(ContainerRuntimeConfig),
    Controller(ControllerConfig),
    Configuration(MachineConfiguration),
}

/// Objects by kind and name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objects(pub BTreeMap<ObjectRef, Object>);

impl<K: Into<Object>> Extend<K> for Objects {
    fn extend<I: IntoIterator<Item = K>>(&mut self, objects: I) {
        objects.into_iter().for_each(|object| self.insert(object));
    }
}

impl Objects {
    /// Adds the object, in place of one of the same kind and name.
    pub fn insert(&mut self, object: impl Into<Object>) {
        let object = object.into();
        self.0.insert(object.reference(), object);
    }

    pub fn inputs(&self) -> Inputs<'_> {
        static UNSET: LazyLock<ControllerConfigSpec> = LazyLock::new(Default::default);
        let mut inputs = Inputs {
            controller: &UNSET,
            pools: Vec::new(),
            machine_configs: Vec::new(),
            kubelet_configs: Vec::new(),
            runtime_configs: Vec::new(),
        };
        for (reference, object) in &self.0 {
            match object {
                Object::MachineConfig(config) => inputs.machine_configs.push(config),
                Object::Pool(pool) => inputs.pools.push(pool),
                Object::Kubelet(config) => inputs.kubelet_configs.push(config),
                Object::Runtime(config) => inputs.runtime_configs.push(config),
                Object::Controller(config) if reference.name == CONTROLLER_CONFIG => {
                    inputs.controller = &config.spec;
                }
                Object::Controller(_) | Object::Configuration(_) => {}
            }
        }
        inputs
    }

    pub fn policy(&self) -> NodeDisruptionPolicy {
        let found = self.0.iter().find_map(|(reference, object)| match object {
            Object::Configuration(found) if reference.name == MACHINE_CONFIGURATION => Some(found),
            _ => None,
        });
        let policy = found.map(|found| found.spec.node_disruption_policy.clone());
        policy.unwrap_or_default()
    }
}
