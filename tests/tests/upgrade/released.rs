//! A cluster that the last release installed and runs, with a node whose store has every kind of record.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use refit_proto::node::Phase;
use refit_tests::{
    Cluster, Lab, Node, NodeOptions,
    lab::{Deb, binary, checkout, tools},
    manifests,
};
use serde_json::{Value, json};

const RELEASE: &str = "e29c980";
pub const GUARD: &str = "/var/lib/refit/bin/refitd";
pub const JOURNAL: &str = "/var/lib/refit/journal.json";

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f managed";
const OWN_STATE: &str = "echo own >/etc/motd; echo own >/etc/token; useradd -m -s /bin/sh olga
    install -d -o olga -m 700 /home/olga/.ssh
    echo '# own' | install -o olga -m 600 /dev/stdin /home/olga/.ssh/authorized_keys";
/// The files and accounts that the config changes.
const MANAGED_STATE: &str = "for path in /etc/motd /etc/token /etc/second /etc/passwd /etc/group \
        /etc/shadow /etc/apt/sources.list /etc/apt/sources.list.d/* /home/*/.ssh/authorized_keys; do
        [ ! -e $path ] || { stat -c '%n %a %U' $path; cat $path; }
    done";

pub struct Released {
    pub cluster: Cluster,
    pub programs: PathBuf,
    repository_files: Vec<Value>,
    /// The output of [`MANAGED_STATE`] before the first config.
    originals: String,
}

pub async fn install_refitd(node: &Node, program: PathBuf) -> Result<()> {
    node.write("/usr/bin/refitd.new", fs::read(program)?)
        .await?;
    let replace = "chmod +x /usr/bin/refitd.new; mv /usr/bin/refitd.new /usr/bin/refitd";
    node.sh(replace).await.map(drop)
}

async fn start_release(programs: &Path) -> Result<Cluster> {
    let lab = Lab::cluster().await?;
    let install = lab.command(programs.join("refit"));
    install.args(["install", "--no-workloads"]).run().await?;
    let identity = lab.service_account("refit-system", "refit-agent").await?;
    let agent = lab
        .command(programs.join("refit-agent"))
        .identity(&identity);
    let agent = Some(agent.spawn("released-agent")?);

    let node = lab.node(&NodeOptions::default()).await?;
    install_refitd(&node, programs.join("refitd")).await?;
    let unit = fs::read(checkout().join("systemd/refitd.service"))?;
    node.write("/usr/lib/systemd/system/refitd.service", unit)
        .await?;
    node.sh("systemctl enable --now refitd").await?;
    let nodes = vec![node];
    let cluster = Cluster { nodes, agent, lab };
    cluster.wait_updated("worker").await?;
    Ok(cluster)
}

impl Released {
    /// The release rolls out a config with no reboot, so the node keeps a fallback to the empty one.
    pub async fn start() -> Result<Self> {
        let programs = tools::release(RELEASE)?;
        let cluster = start_release(&programs).await?;
        let node = &cluster.nodes[0];

        let server = cluster.web_server().await?;
        let repository = cluster.repository(&server).await?;
        let package =
            |name, version| Deb::new(name, version).file(&format!("/opt/{name}"), version);
        let own = repository.build(&package("tool", "1")).await?;
        node.write("/run/tool.deb", fs::read(own)?).await?;
        node.sh("dpkg --install /run/tool.deb").await?;
        node.sh(OWN_STATE).await?;
        repository
            .add(&[package("tool", "2"), package("extra", "1")])
            .await?;
        let secret = manifests::secret("token", json!({"value": "rotated"}));
        cluster.apply(&secret).await?;

        let released = Self {
            originals: node.sh(MANAGED_STATE).await?,
            repository_files: repository.files(),
            programs,
            cluster,
        };
        let config = released.config("first", None);
        released.cluster.roll_out(&config).await?;
        released.has_its_config("first").await?;
        let journal = released.journal(JOURNAL).await?;
        ensure!(journal["fallback"]["packages"].is_string(), "{journal}");
        Ok(released)
    }

    pub fn node(&self) -> &Node {
        &self.cluster.nodes[0]
    }

    /// It upgrades `tool`, installs `extra`, changes the account `olga` and creates `ada`.
    fn config(&self, motd: &str, further_file: Option<Value>) -> String {
        let mut files = vec![
            json!({"path": "/etc/motd", "text": motd}),
            json!({"path": "/etc/token", "secret": {"name": "token", "key": "value"}, "onChange": {}}),
        ];
        files.extend(self.repository_files.iter().cloned().chain(further_file));
        let users = ["ada", "olga"].map(|name| {
            json!({"name": name, "shouldExist": true, "shell": "/bin/bash", "groups": ["adm"], "sshAuthorizedKeys": [KEY]})
        });
        let spec = json!({
            "files": files,
            "packages": [{"name": "tool", "version": "2"}, {"name": "extra"}],
            "config": {"passwd": {"users": users}},
        });
        manifests::machine_config("50-all", spec)
    }

    pub async fn has_its_config(&self, motd: &str) -> Result<()> {
        let node = self.node();
        for (path, text) in [
            ("/etc/motd", motd),
            ("/etc/token", "rotated"),
            ("/opt/tool", "2"),
            ("/opt/extra", "1"),
        ] {
            assert_eq!(node.read(path).await?, text, "{path}");
        }
        for user in ["ada", "olga"] {
            let state = format!("id -Gn {user}; cat /home/{user}/.ssh/authorized_keys");
            let state = node.sh(&state).await?;
            assert!(state.contains("adm") && state.contains(KEY), "{state}");
        }
        Ok(())
    }

    pub async fn journal(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.node().read(path).await?)?)
    }

    /// The format in which the node's `refitd` begins a new store.
    async fn present_format(&self) -> Result<Value> {
        let node = self.node();
        let config = manifests::files("50-motd", &[("/etc/motd", "")]);
        node.write("/root/fresh.yaml", config).await?;
        node.sh("mkdir -p /root/fresh/etc; refitd apply --root /root/fresh -f /root/fresh.yaml")
            .await?;
        Ok(self.journal(&format!("/root/fresh{JOURNAL}")).await?["format"].take())
    }

    pub async fn guard_is_new(&self) -> Result<bool> {
        let compare = self.node().command("cmp");
        let compare = compare.args(["-s", GUARD, "/usr/bin/refitd"]);
        Ok(compare.output().await?.code == 0)
    }

    /// Begins an update that reboots, and whose trial lasts until `/etc/released` exists.
    pub async fn begin_trial(&self, timeout: &str) -> Result<String> {
        let held = ["sh", "-c", "test ! -e /etc/second || test -e /etc/released"];
        let trial =
            json!({"rebootTimeout": timeout, "checks": [{"name": "held", "command": held}]});
        self.cluster
            .patch_pool("worker", json!({"rollout": {"trial": trial}}))
            .await?;
        let config = self.config("second", Some(json!({"path": "/etc/second", "text": ""})));
        let target = self.cluster.apply_config(&config).await?;
        self.node()
            .wait_view("the trial", |view| view.phase == Some(Phase::Verifying))
            .await?;
        Ok(target)
    }

    /// Upgrades the manifests, the agent and the daemon. The guard is left to the daemon.
    pub async fn upgrade(&mut self) -> Result<()> {
        let cluster = &mut self.cluster;
        cluster.install().await?;
        if let Some(agent) = cluster.agent.take() {
            agent.terminate().await?;
        }
        cluster.agent = Some(cluster.start_agent(&[]).await?);
        install_refitd(self.node(), binary("refitd")).await?;
        self.node().sh("systemctl restart refitd").await.map(drop)
    }

    /// The config is deleted, and the new guard gives back what the release took.
    pub async fn gives_back_the_originals(&self) -> Result<()> {
        let node = self.node();
        self.cluster.roll_back(&self.config("", None)).await?;
        assert!(self.guard_is_new().await?);
        assert_eq!(node.sh(MANAGED_STATE).await?, self.originals);
        assert!(!node.exists("/opt/extra").await?);
        node.sh("apt-get check").await?;
        assert_eq!(
            self.journal(JOURNAL).await?["format"],
            self.present_format().await?
        );
        // The upgrade had reached the whole pool, so it stays.
        assert_eq!(node.read("/opt/tool").await?, "2");
        Ok(())
    }
}
