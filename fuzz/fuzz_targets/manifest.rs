//! A file's bytes: encodings, YAML and JSON, the schemas, and Butane.

#![no_main]

use std::collections::BTreeMap;

use refit_proto::{
    butane::{LocalEntry, LocalFiles},
    manifest::Manifests,
};

/// A directory in which every file exists, and holds its own path.
struct Echo;

impl LocalFiles for Echo {
    fn read(&self, path: &str, _: usize) -> Result<Vec<u8>, String> {
        Ok(path.into())
    }

    fn tree(&self, path: &str, _: usize) -> Result<BTreeMap<String, LocalEntry>, String> {
        let file = ("file".into(), LocalEntry::File { executable: true });
        let target = path.to_owned();
        Ok([file, ("link".into(), LocalEntry::Link { target })].into())
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut manifests = Manifests::default();
    manifests.add("a.yaml", bytes, &Echo);
    let problems = manifests.validate();
    for problem in &problems {
        assert!(!problem.to_string().contains(char::is_control));
    }
    if !problems.iter().any(|problem| problem.is_error()) {
        manifests.render(None).expect("what is valid renders");
    }
});
