//! A Butane file that uses every section, with its local files.

use std::{
    fs::Permissions,
    os::unix::fs::{PermissionsExt, symlink},
};

use super::*;

pub fn butane(sections: &str) -> String {
    let labels = "{machineconfiguration.openshift.io/role: worker}";
    format!(
        "variant: openshift\nversion: 4.18.0\nmetadata: {{name: 50-all, labels: {labels}}}\n{sections}"
    )
}

pub const EVERYTHING: &str = r#"storage:
  files:
    - path: /etc/inline
      mode: 0600
      contents:
        inline: |
          100% #1
    - path: /etc/local
      contents: {local: files/blob}
    - path: /opt/tool/etc/secret
      mode: 0400
  trees:
    - {local: tree, path: /opt/tool}
systemd:
  units:
    - name: a.service
      contents_local: files/a.service
      dropins:
        - {name: 10-a.conf, contents: "  # indented, with no last line break\n[Unit]\nDescription=on: off \t"}
passwd:
  users:
    - name: core
      password_hash: $6$salt$hash
      ssh_authorized_keys: [ssh-ed25519 AAAA one]
      ssh_authorized_keys_local: [files/keys]
openshift:
  kernel_arguments: [nosmt, "on", "0644", "1_000", "y", "1e3"]
"#;

pub fn repository() -> Repository {
    let repository = Repository::new();
    repository.write("node/all.bu", butane(EVERYTHING));
    repository.write("node/files/blob", [0, 0xff].repeat(500));
    repository.write("node/files/a.service", "[Service]\nExecStart=/bin/true\n\n");
    repository.write(
        "node/files/keys",
        "ssh-ed25519 BBBB two\r\n\nssh-ed25519 CCCC three\n",
    );
    repository.write("node/tree/bin/run", "#!/bin/sh\n");
    repository.write("node/tree/etc/secret", "s");
    let run = repository.path().join("node/tree/bin/run");
    fs::set_permissions(&run, Permissions::from_mode(0o700)).unwrap();
    symlink("run", run.with_file_name("alias")).unwrap();
    repository
}
