//! ansible-core with Mitogen, over SSH to a lab's nodes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use refit_tests::{Cluster, lab::tools};
use serde_json::{Value, json};

use super::comparison::Content;

/// The newest for Debian 12's Python.
pub const PACKAGES: [&str; 2] = ["ansible-core==2.19.15", "mitogen==0.3.54"];

pub struct Ansible<'a> {
    cluster: &'a Cluster,
    programs: PathBuf,
    config: PathBuf,
}

impl<'a> Ansible<'a> {
    /// Installs Ansible, and lets it in to the nodes, which must have Python.
    pub async fn prepare(cluster: &'a Cluster) -> Result<Self> {
        let programs = tools::python(&PACKAGES)?;
        tools::install(&[("ssh", "openssh-client")])?;
        let key = cluster.dir().join("ansible-key");
        let generate = cluster
            .command("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"]);
        generate.arg(&key).run().await?;
        let mut inventory = String::new();
        for node in &cluster.nodes {
            let public = fs::read(key.with_extension("pub"))?;
            node.write("/root/.ssh/authorized_keys", public).await?;
            node.sh("systemctl start ssh").await?;
            inventory += &format!("{} ansible_host={}\n", node.name(), node.address());
        }
        inventory += "[all:vars]\nansible_python_interpreter=/usr/bin/python3\n";
        let config = format!(
            "[defaults]\ninventory = {}\nprivate_key_file = {}\nstrategy_plugins = {}\n\
             strategy = mitogen_linear\nremote_user = root\nhost_key_checking = false\nforks = {}\n\
             [ssh_connection]\npipelining = true\nssh_args = -F none -o UserKnownHostsFile=/dev/null\n",
            cluster.write("ansible/inventory", inventory)?.display(),
            key.display(),
            strategy_plugins(&programs)?.display(),
            cluster.nodes.len(),
        );
        Ok(Self {
            cluster,
            programs,
            config: cluster.write("ansible/ansible.cfg", config)?,
        })
    }

    /// Runs the whole playbook for this content.
    pub async fn play(&self, content: &Content) -> Result<()> {
        let playbook = playbook(content).to_string();
        let playbook = self.cluster.write("ansible/playbook.yaml", playbook)?;
        let command = self.cluster.command(self.programs.join("ansible-playbook"));
        let command = command
            .env("ANSIBLE_CONFIG", &self.config)
            .env("LC_ALL", "C.UTF-8");
        command.arg(playbook).run().await.map(drop)
    }
}

fn strategy_plugins(programs: &Path) -> Result<PathBuf> {
    let pythons = fs::read_dir(programs.with_file_name("lib"))?.flatten();
    let mut plugins = pythons.map(|python| {
        python
            .path()
            .join("site-packages/ansible_mitogen/plugins/strategy")
    });
    plugins
        .find(|path| path.exists())
        .context("Mitogen is missing from the lab's cache; delete the cache")
}

fn playbook(content: &Content) -> Value {
    let unit = content.unit_name();
    let files = content
        .files()
        .map(|(path, text)| json!({"path": path, "text": text}));
    let (settings, text) = content.settings();
    let unit_file = format!("/etc/systemd/system/{unit}");
    json!([{
        "hosts": "all",
        "serial": [1, "100%"],
        "gather_facts": false,
        "tasks": [
            {"file": {"path": content.directory(), "state": "directory"}},
            {"copy": {"dest": "{{ item.path }}", "content": "{{ item.text }}"}, "loop": files.collect::<Vec<_>>()},
            {"copy": {"dest": settings, "content": text}, "notify": "restart"},
            {"copy": {"dest": unit_file, "content": content.unit_text()}, "notify": "restart"},
            {"systemd_service": {"name": unit, "enabled": true, "state": "started"}},
        ],
        "handlers": [{
            "name": "restart",
            "systemd_service": {"name": unit, "state": "restarted", "daemon_reload": true},
        }],
    }])
}
