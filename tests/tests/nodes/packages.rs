//! Packages, with the node's own apt and dpkg.

use anyhow::{Result, ensure};
use refit_proto::node::{Phase, State};
use refit_tests::{
    Cluster, Node,
    lab::{Deb, Repository},
    manifests, scenarios,
};
use serde_json::{Value, json};

use crate::{failure, mentions, plain, reason_against, undo, wait_status};

/// All that a rollback promises of packages, and that none is half configured.
const PACKAGES: &str = "dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\\n' | grep -v ^rc; apt-mark showauto";
const NODE_SERVICES: &str = "systemctl show --property InvocationID kubelet containerd";
/// As needrestart's hook does after each run of apt, where it may restart services.
const HOOK: &str = "DPkg::Post-Invoke {\"systemctl restart kubelet containerd\";};\n";

pub struct Setting<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub repository: Repository<'a>,
}

fn greeter(version: &str) -> Deb {
    let program = format!(
        "#!/bin/sh\necho {version} $(cat /etc/greeter/text) >/run/greeting\nexec sleep infinity\n"
    );
    Deb::new("greeter", version)
        .field("Depends: libgreet")
        .file("/usr/bin/greeter", program)
        .file("/etc/greeter/text", "default")
        .script("preinst", "touch /etc/greeter-example")
        .service("greeter.service", "/usr/bin/greeter")
}

fn tool(version: &str) -> Deb {
    Deb::new("tool", version)
        .field(&format!("Depends: libtool0 (= {version})"))
        .file("/bin/tool", version)
        .file("/etc/tool.conf", format!("default {version}"))
}

impl<'a> Setting<'a> {
    pub async fn new(cluster: &'a Cluster) -> Result<Self> {
        let repository = cluster.repository(&cluster.web_server().await?).await?;
        Ok(Self {
            cluster,
            node: &cluster.nodes[0],
            repository,
        })
    }

    pub fn config(&self, packages: Value) -> String {
        plain(json!({"files": self.repository.files(), "packages": packages}))
    }

    /// No repository has these versions.
    pub async fn install_by_hand(&self, debs: &[Deb]) -> Result<()> {
        for deb in debs {
            self.node
                .write(
                    "/run/a.deb",
                    std::fs::read(self.repository.build(deb).await?)?,
                )
                .await?;
            self.node
                .sh("dpkg --force-confold --install /run/a.deb")
                .await?;
        }
        Ok(())
    }

    async fn wait_greeting(&self, expected: &str) -> Result<()> {
        let greeting = async || mentions(&self.node.read("/run/greeting").await?, &[expected]);
        self.node.eventually("the greeting", greeting).await
    }
}

#[tokio::test]
async fn packages_come_and_go() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let setting = &Setting::new(&cluster).await?;
    let library = |version| Deb::new("libtool0", version);
    setting
        .install_by_hand(&[
            library("1"),
            tool("1"),
            Deb::new("user", "1").field("Depends: tool"),
        ])
        .await?;
    setting
        .node
        .sh("apt-mark hold tool; apt-mark auto libtool0; echo edited >/etc/tool.conf")
        .await?;
    setting
        .node
        .write("/etc/apt/apt.conf.d/99needrestart", HOOK)
        .await?;
    let needs_new_tool = Deb::new("plugin", "1").field("Depends: tool (>= 2)");
    let provider = Deb::new("provider", "1").field("Provides: virtual");
    setting
        .repository
        .add(&[
            greeter("1"),
            Deb::new("libgreet", "1"),
            library("2"),
            tool("2"),
            needs_new_tool,
            provider,
        ])
        .await?;
    setting
        .node
        .write("/usr/bin/greeter", "from a tarball")
        .await?;
    let (packages, services) = (
        setting.node.sh(PACKAGES).await?,
        setting.node.sh(NODE_SERVICES).await?,
    );
    scenarios![
        what_the_config_does_not_say_is_refused(setting),
        a_package_comes_with_its_repository_and_its_settings(setting),
        an_undone_version_goes_back_with_no_repository(setting),
        the_nodes_own_files_come_back_once_no_package_has_them(setting),
    ]
    .until_failure()
    .await?;
    assert_eq!(setting.node.sh(PACKAGES).await?, packages);
    assert_eq!(setting.node.sh(NODE_SERVICES).await?, services);
    Ok(())
}

async fn what_the_config_does_not_say_is_refused(setting: &Setting<'_>) -> Result<()> {
    let _server = setting.cluster.web_server().await?;
    setting
        .node
        .sh("mount -t tmpfs -o size=1m small /boot; head -c 700k /dev/zero >/boot/initrd.img-1")
        .await?;
    let driver =
        Deb::new("driver", "1").file("DEBIAN/triggers", "activate-noawait update-initramfs\n");
    setting.repository.add(&[driver]).await?;
    let mut unsigned = setting.repository.files();
    unsigned.pop();
    let one = |package| setting.config(json!([package]));
    for (config, words) in [
        (
            one(json!({"name": "tool", "absent": true})),
            "apt would remove user",
        ),
        (one(json!({"name": "plugin"})), "tool"),
        (
            one(json!({"name": "gree.er"})),
            "Unable to locate package gree.er",
        ),
        (
            one(json!({"name": "tool", "version": "3"})),
            "Version '3' for 'tool' was not found",
        ),
        (
            one(json!({"name": "virtual"})),
            "apt would not install virtual itself",
        ),
        (one(json!({"name": "driver"})), "/boot has 324 KiB free"),
        (
            plain(json!({"files": unsigned, "packages": [{"name": "greeter"}]})),
            "not signed",
        ),
        (
            plain(json!({"files": setting.repository.files(), "extensions": ["usbguard"]})),
            "Unable to locate package usbguard",
        ),
    ] {
        let target = setting.cluster.apply_config(&config).await?;
        mentions(
            &failure(setting.cluster, &target, State::Unreconcilable)
                .await?
                .1,
            &[words],
        )?;
    }
    setting
        .node
        .sh("umount /boot; test -e /etc/apt/sources.list; test ! -e /var/cache/refit-apt")
        .await
        .map(drop)
}

async fn a_package_comes_with_its_repository_and_its_settings(setting: &Setting<'_>) -> Result<()> {
    let (cluster, node, _server) = (
        setting.cluster,
        setting.node,
        setting.cluster.web_server().await?,
    );
    let mut files = setting.repository.files();
    files.push(json!({"path": "/etc/greeter/text", "text": "hello", "onChange": {"restart": ["greeter.service"]}}));
    let config = |files: &[Value], enabled: bool| {
        plain(
            json!({"files": files, "packages": [{"name": "greeter"}], "units": [{"name": "greeter.service", "enabled": enabled}]}),
        )
    };
    let lock = "open my $f, '>>', '/var/lib/dpkg/lock-frontend'; fcntl $f, 7, my $l = pack 'sx30', 1 or die; open my $g, '>', '/run/locked'; sleep";
    node.command("systemd-run")
        .args(["--unit=locker", "perl", "-e", &lock.replace('$', "$$")])
        .run()
        .await?;
    node.eventually("the lock", async || node.read("/run/locked").await)
        .await?;
    cluster.apply_config(&config(&files, true)).await?;
    wait_status(
        cluster,
        &["waiting up to 10 minutes for dpkg's lock, which perl"],
    )
    .await?;
    node.sh("systemctl stop locker").await?;
    cluster.wait_updated("worker").await?;
    setting.wait_greeting("1 hello").await?;
    node.sh("apt-mark showauto | grep -x libgreet").await?;

    // The file goes back to the package's own.
    cluster
        .roll_out(&config(&setting.repository.files(), true))
        .await?;
    setting.wait_greeting("1 default").await?;
    cluster.roll_back(&config(&files, true)).await?;
    node.sh("grep tarball /usr/bin/greeter; dpkg --purge greeter; ! systemctl is-active greeter")
        .await?;

    // The config wins over what the package's scripts create.
    node.sh("rm -f /etc/greeter-example /etc/systemd/system/*.wants/greeter.service")
        .await?;
    let mut files = setting.repository.files();
    files.push(json!({"path": "/etc/greeter-example", "absent": true, "onChange": {}}));
    cluster.roll_out(&config(&files, false)).await?;
    node.sh(
        "test -x /usr/bin/greeter; test ! -e /etc/greeter-example; ! systemctl is-active greeter && ! systemctl is-enabled greeter",
    )
    .await?;
    cluster.roll_back(&config(&files, false)).await.map(drop)
}

async fn an_undone_version_goes_back_with_no_repository(setting: &Setting<'_>) -> Result<()> {
    let state = async || {
        setting.node.sh("echo $(cat /bin/tool /etc/tool.conf) $(dpkg-query -W libtool0) $(apt-mark showhold)").await
    };
    let (server, config) = (
        setting.cluster.web_server().await?,
        setting.config(json!([{"name": "tool", "version": "2"}])),
    );
    setting.cluster.roll_out(&config).await?;
    assert_eq!(state().await?, "2edited libtool0 2 tool");
    drop(server);
    undo(setting.cluster, &config).await?;
    assert_eq!(state().await?, "1edited libtool0 1 tool");
    Ok(())
}

async fn the_nodes_own_files_come_back_once_no_package_has_them(
    setting: &Setting<'_>,
) -> Result<()> {
    let _server = setting.cluster.web_server().await?;
    let engine =
        |name, version: &str| Deb::new(name, version).file("/bin/engine", format!("{name}\n"));
    setting
        .repository
        .add(&[
            engine("engine", "1"),
            engine("engine", "2").file("/bin/client", "engine"),
            engine("rival", "1").field("Conflicts: engine"),
        ])
        .await?;
    setting
        .node
        .sh("echo own | tee /bin/engine /bin/client")
        .await?;
    let file = json!({"path": "/usr/bin/engine", "text": "config\n", "onChange": {}});
    let package = |name, version| setting.config(json!([{"name": name, "version": version}]));
    for (config, expected) in [
        (plain(json!({"files": [file]})), "config\nown"),
        (package("engine", "1"), "engine\nown"),
        (package("engine", "2"), "engine\nengine"),
        (package("rival", "1"), "rival\nown"),
        (setting.config(json!([])), "own\nown"),
    ] {
        setting.cluster.roll_out(&config).await?;
        assert_eq!(
            setting.node.sh("cat /bin/engine /bin/client").await?,
            expected
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_package_that_fails_is_undone() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let setting = &Setting::new(&cluster).await?;
    setting
        .install_by_hand(&[Deb::new("libgreet", "1"), greeter("1")])
        .await?;
    let packages = setting.node.sh(PACKAGES).await?;
    scenarios![
        a_script_that_fails_leaves_nothing_half_configured(setting),
        a_service_that_fails_is_undone_with_the_server_stopped(setting),
        a_runc_that_starts_no_pod_is_undone(setting),
        dpkg_is_finished_after_a_power_cut(setting),
    ]
    .until_failure()
    .await?;
    assert_eq!(setting.node.sh(PACKAGES).await?, packages);
    a_package_that_cannot_be_removed_holds_up_no_other_config(setting).await
}

async fn a_package_that_cannot_be_removed_holds_up_no_other_config(
    setting: &Setting<'_>,
) -> Result<()> {
    let _server = setting.cluster.web_server().await?;
    setting
        .repository
        .add(&[Deb::new("stuck", "1")
            .field("Depends: early")
            .script("postinst", "exit 1")
            .script("prerm", "exit 1")])
        .await?;
    let reason = reason_against(
        setting.cluster,
        &setting.config(json!([{"name": "stuck"}])),
        State::Degraded,
    )
    .await?;
    setting
        .cluster
        .roll_out(&plain(
            json!({"files": [{"path": "/etc/motd", "text": "later"}]}),
        ))
        .await?;
    assert_eq!(setting.node.sh("cat /bin/own").await?, "own");
    mentions(&reason, &["could not all be put back", "stuck"])
}

async fn a_script_that_fails_leaves_nothing_half_configured(setting: &Setting<'_>) -> Result<()> {
    let (_server, before) = (
        setting.cluster.web_server().await?,
        setting.node.sh(PACKAGES).await?,
    );
    let full = greeter("2").field("Pre-Depends: early").script(
        "postinst",
        "echo 'cpio: No space left on device' >&2; exit 1",
    );
    let early = Deb::new("early", "1")
        .file("/etc/early", "1")
        .file("/etc/own", "1")
        .file("/bin/own", "1");
    setting.repository.add(&[full, early]).await?;
    setting.node.sh("echo own | tee /etc/own /bin/own").await?;
    let reason = reason_against(
        setting.cluster,
        &setting.config(json!([{"name": "greeter", "version": "2"}])),
        State::Degraded,
    )
    .await?;
    assert_eq!(
        (
            setting.node.sh(PACKAGES).await?,
            setting.node.exists("/etc/early").await?
        ),
        (before, false)
    );
    assert_eq!(setting.node.sh("cat /etc/own /bin/own").await?, "own\nown");
    mentions(&reason, &["No space left on device", "greeter"])
}

/// The package's script waits for a file.
fn held_up(deb: Deb, then: &str) -> Deb {
    deb.script(
        "postinst",
        &format!("touch /var/tmp/waiting; until [ -e /var/tmp/go ]; do sleep 0.1; done; {then}"),
    )
}

async fn wait_held_up(node: &Node) -> Result<()> {
    node.eventually("the package's script", async || {
        node.sh("rm /var/tmp/waiting").await.map(drop)
    })
    .await
}

async fn a_service_that_fails_is_undone_with_the_server_stopped(
    setting: &Setting<'_>,
) -> Result<()> {
    let (cluster, node, server) = (
        setting.cluster,
        setting.node,
        setting.cluster.web_server().await?,
    );
    let broken = greeter("3").file(
        "/usr/bin/greeter",
        "#!/bin/sh\necho fatal: no greeting\nexit 1\n",
    );
    setting
        .repository
        .add(&[held_up(broken, "systemctl restart greeter")])
        .await?;
    let config = setting.config(json!([{"name": "greeter", "version": "3"}]));
    let target = cluster.apply_config(&config).await?;
    wait_held_up(node).await?;
    node.wait_view("dpkg's work", |view| {
        view.phase == Some(Phase::Applying) && view.phase_detail.is_some()
    })
    .await?;
    drop(server);
    node.sh("rm /run/greeting; touch /var/tmp/go").await?;
    mentions(
        &failure(cluster, &target, State::Degraded).await?.1,
        &["greeter.service failed", "no greeting"],
    )?;
    setting.wait_greeting("1 default").await?;
    node.sh("rm /var/tmp/go").await?;
    cluster.roll_back(&config).await.map(drop)
}

/// Debian's own runc is in no repository here, so the way back is packed from the disk.
async fn a_runc_that_starts_no_pod_is_undone(setting: &Setting<'_>) -> Result<()> {
    let (_server, before) = (
        setting.cluster.web_server().await?,
        setting.node.sh("md5sum /usr/sbin/runc").await?,
    );
    let runc = Deb::new("runc", "9").file(
        "/usr/sbin/runc",
        "#!/bin/sh\necho this runc is broken >&2\nexit 1\n",
    );
    setting.repository.add(&[runc]).await?;
    crate::set_trial(setting.cluster, json!({"timeout": "40s"})).await?;
    let reason = reason_against(
        setting.cluster,
        &setting.config(json!([{"name": "runc", "version": "9"}])),
        State::Degraded,
    )
    .await?;
    crate::set_trial(setting.cluster, json!({"timeout": null})).await?;
    assert_eq!(setting.node.sh("md5sum /usr/sbin/runc").await?, before);
    setting
        .cluster
        .apply(&manifests::deployment("web", 1, json!({})))
        .await?;
    setting.cluster.wait_available("web").await?;
    mentions(&reason, &["pod"])
}

async fn dpkg_is_finished_after_a_power_cut(setting: &Setting<'_>) -> Result<()> {
    let (cluster, node, server) = (
        setting.cluster,
        setting.node,
        setting.cluster.web_server().await?,
    );
    setting
        .repository
        .add(&[held_up(greeter("4"), "systemctl restart greeter")])
        .await?;
    let (config, boot) = (
        setting.config(json!([{"name": "greeter", "version": "4"}])),
        node.boot_id().await?,
    );
    cluster.apply_config(&config).await?;
    wait_held_up(node).await?;
    drop(server);
    node.cut_power()?;
    node.eventually("the next boot", async || {
        ensure!(node.boot_id().await? != boot);
        Ok(())
    })
    .await?;
    wait_held_up(node).await?;
    node.sh("touch /var/tmp/go").await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.sh("dpkg --audit").await?, "");
    setting.wait_greeting("4 default").await?;
    undo(cluster, &config).await
}
