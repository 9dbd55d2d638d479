//! `--serve-configs`.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use refit_proto::{api::MachineConfig, node::Progress, paths};
use refit_tests::{
    Lab, NodeOptions, eventually,
    lab::{Process, tools},
    manifests,
};
use serde_json::{Value, json};

use crate::objects::*;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA born";
/// On the lab's bridge, where nodes reach it.
const HOST: &str = "192.0.2.1";
const ADDRESS: &str = "192.0.2.1:22623";

fn serving(lab: &Lab) -> Result<Vec<&'static str>> {
    tools::install(&[("curl", "curl")])?;
    let server = lab.server_certificate(&[HOST])?;
    lab.write("served/ca.crt", lab.ca_pem())?;
    lab.write("served/tls.crt", server.certificate)?;
    lab.write("served/tls.key", server.key)?;
    lab.write("served/tokens", format!("{TOKEN}\n"))?;
    let files = [
        "--tls-cert=served/tls.crt",
        "--tls-key=served/tls.key",
        "--token-file=served/tokens",
    ];
    Ok([&["--serve-configs", ADDRESS][..], &files].concat())
}

async fn start(lab: &Lab) -> Result<Process> {
    let agent = lab.start_agent(&serving(lab)?).await?;
    eventually("the server", async || get(lab, "/healthz", "", &[]).await).await?;
    Ok(agent)
}

/// The status and the body.
async fn get(lab: &Lab, path: &str, token: &str, options: &[&str]) -> Result<(u16, String)> {
    let curl = lab
        .command("curl")
        .args(["-sS", "--cacert", "served/ca.crt", "-w", "%{http_code}"]);
    let curl = curl
        .args(["-H", &format!("Authorization: Bearer {token}")])
        .args(options);
    let mut body = curl.arg(format!("https://{ADDRESS}{path}")).run().await?;
    let status = body.split_off(body.len() - 3).parse()?;
    Ok((status, body))
}

fn accept(version: &str) -> String {
    format!("Accept: application/vnd.coreos.ignition+json;version={version}")
}

fn everything() -> Value {
    json!({
        "kernelArguments": ["quiet"],
        "files": [
            {"path": "/etc/app/plain", "text": "plain", "onChange": {}},
            {"path": "/etc/hosts", "block": "a", "text": "192.0.2.10 a"},
            {"path": "/etc/issue.net", "absent": true},
            // Ignition is given none of these.
            {"path": "/etc/app/token", "secret": {"name": "app", "key": "token"}, "onChange": {}},
            {"path": "/etc/app/name", "template": "{{ node.name }}", "onChange": {}},
            {"path": "/etc/app/owned", "text": "owned", "user": "app", "onChange": {}},
        ],
        "config": {
            "ignition": {"version": "3.2.0"},
            "passwd": {"users": [
                {"name": "app", "shouldExist": true},
                {"name": "root", "sshAuthorizedKeys": [KEY]},
            ]},
            "storage": {
                "directories": [{"path": "/etc/app", "mode": 0o750}],
                "files": [
                    {"path": "/etc/app/a.conf", "mode": 0o600, "contents": {"source": "data:,a"}},
                    {"path": "/etc/app/large", "contents": {"source": format!("data:,{}", "x".repeat(200_000))}},
                ],
                "links": [{"path": "/etc/app/b.conf", "target": "a.conf"}],
            },
            "systemd": {"units": [
                {"name": "app.service", "enabled": true, "contents": "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"},
                {"name": "cups.service", "mask": true},
                {"name": "kubelet.service", "dropins": [{"name": "a.conf", "contents": "[Service]\nNice=1\n"}]},
            ]},
        },
    })
}

#[tokio::test]
async fn valid_ignition_is_served_over_tls_and_only_with_a_token() -> Result<()> {
    let validator = tools::debian("ignition", "ignition-validate")?;
    let lab = &Lab::api().await?;
    lab.install().await?;
    lab.apply(&manifests::secret("app", json!({"token": "a token"})))
        .await?;
    create(lab, &machine_config("all", "worker", everything())).await?;
    create(
        lab,
        &kubelet_config("pods", "worker", json!({"maxPods": 200})),
    )
    .await?;
    let _agent = start(lab).await?;
    target(lab, "worker").await?;

    // The newest that Debian 12's validator knows is 3.3.
    for version in ["3.0.0", "3.1.0", "3.2.0", "3.3.0"] {
        let (status, body) = get(lab, "/config/worker", TOKEN, &["-H", &accept(version)]).await?;
        assert_eq!(status, 200, "{body}");
        let printed = lab
            .command(&validator)
            .arg("-")
            .stdin(body.as_str())
            .output()
            .await?;
        assert_eq!(
            (
                printed.code,
                printed.stdout.as_str(),
                printed.stderr.as_str()
            ),
            (0, "", ""),
            "{version}"
        );
        let served: Value = serde_json::from_str(&body)?;
        assert_eq!(served["ignition"]["version"], version);
        assert_eq!(
            served["kernelArguments"]["shouldExist"] == json!(["quiet"]),
            version == "3.3.0"
        );
        let files = served["storage"]["files"].as_array().context("no files")?;
        let paths: Vec<_> = files.iter().map(|file| &file["path"]).collect();
        assert_eq!(
            paths,
            [
                "/etc/app/a.conf",
                "/etc/app/large",
                "/etc/app/plain",
                paths::KUBELET_DROP_IN,
                paths::FIRST_CONFIG
            ]
        );
    }

    let old = accept("2.2.0");
    for (path, token, options, expected) in [
        ("/config/worker", "", &[][..], 401),
        ("/config/worker", &TOKEN[1..], &[], 401),
        ("/config/absent", "", &[], 401),
        ("/config/absent", TOKEN, &[], 404),
        ("/config/worker/status", TOKEN, &[], 404),
        ("/config/worker", TOKEN, &["-X", "POST"], 405),
        ("/config/worker", TOKEN, &["-H", &old], 406),
        ("/config/worker", TOKEN, &["--head"], 200),
    ] {
        let (status, body) = get(lab, path, token, options).await?;
        assert_eq!(status, expected, "{path} {options:?}: {body}");
        assert!(!body.contains("/etc/app"));
    }
    assert!(
        lab.http_get(ADDRESS, "/healthz").await.is_err(),
        "it answers without TLS"
    );

    let rotated = TOKEN.replace('0', "z");
    lab.write("served/tokens", &rotated)?;
    assert_eq!(get(lab, "/config/master", TOKEN, &[]).await?.0, 401);
    assert_eq!(get(lab, "/config/master", &rotated, &[]).await?.0, 200);

    let tokenless = lab
        .agent(&["--serve-configs", "127.0.0.1:22624"])
        .output()
        .await?;
    ensure!(
        tokenless.code == 2 && tokenless.stderr.contains("--token-file"),
        "{tokenless:?}"
    );
    let flags = serving(lab)?;
    lab.write("served/tokens", "short")?;
    let weak = lab.agent(&flags).output().await?;
    ensure!(
        weak.code == 1 && weak.stderr.contains("at least 16"),
        "{weak:?}"
    );
    Ok(())
}

/// The real Ignition, run once before the daemon starts. Its configs come from
/// a local file, and the preset stands in for systemd's own at a first boot.
const FIRST_BOOT: &str = "
test -e /opt/born && exit
chmod +x /opt/ignition
# This build of it insists on relabelling, and the node has no SELinux.
mkdir -p /etc/selinux
echo SELINUXTYPE=none >/etc/selinux/config
ln -sf /bin/true /usr/local/bin/setfiles
for stage in fetch files; do
    IGNITION_CONFIG_FILE=/opt/pointer.ign /opt/ignition --platform=file --root=/ --log-to-stdout --stage=$stage
done
systemctl preset app.service
systemctl daemon-reload
touch /opt/born
";

#[tokio::test]
async fn a_node_born_from_the_server_is_adopted_with_no_reboot() -> Result<()> {
    let validator = tools::debian("ignition", "ignition-validate")?;
    let ignition = validator.with_file_name("../lib/dracut/modules.d/30ignition/ignition");
    let lab = &Lab::cluster().await?;
    lab.install().await?;
    lab.apply(&manifests::secret("app", json!({"token": "a token"})))
        .await?;
    let mut spec = everything();
    spec["kernelArguments"].take();
    create(lab, &machine_config("all", "worker", spec)).await?;
    create(
        lab,
        &kubelet_config("pods", "worker", json!({"maxPods": 200})),
    )
    .await?;
    let _agent = start(lab).await?;
    let config = target(lab, "worker").await?;

    let authority = format!("data:;base64,{}", BASE64_STANDARD.encode(lab.ca_pem()));
    let pointer = json!({"ignition": {
        "version": "3.3.0",
        "security": {"tls": {"certificateAuthorities": [{"source": authority}]}},
        "config": {"merge": [{
            "source": format!("https://{ADDRESS}/config/worker"),
            "httpHeaders": [{"name": "Authorization", "value": format!("Bearer {TOKEN}")}],
        }]},
    }});
    let hook = "[Service]\nExecStartPre=/bin/sh -e /opt/first-boot\n";
    let files = [
        ("/opt/ignition", std::fs::read(ignition)?),
        ("/opt/pointer.ign", pointer.to_string().into()),
        ("/opt/first-boot", FIRST_BOOT.into()),
        (
            "/usr/lib/systemd/system/refitd.service.d/born.conf",
            hook.into(),
        ),
    ];
    let options = NodeOptions {
        files: files
            .map(|(path, contents)| (path.to_owned(), contents))
            .into(),
        ..NodeOptions::with_refitd()
    };
    let node = lab.boot(&options).await?;
    let boot = node
        .eventually("its boot", async || node.boot_id().await)
        .await?;
    let view = node.wait_ended(&config).await?;
    assert_eq!(
        (view.progress(), &view.desired_drain),
        (Progress::Idle, &None),
        "{view:#?}"
    );
    assert_eq!(node.boot_id().await?, boot);
    assert_eq!(node.pod_capacity().await?, 200);
    assert_eq!(node.read("/etc/app/b.conf").await?, "a");
    assert_eq!(node.read("/etc/app/plain").await?, "plain");
    assert!(node.read("/etc/hosts").await?.contains("192.0.2.10 a"));
    assert!(!node.exists("/etc/issue.net").await?);
    assert!(node.read("/root/.ssh/authorized_keys").await?.contains(KEY));
    assert_eq!(node.read("/etc/app/token").await?, "a token");
    assert_eq!(node.read("/etc/app/name").await?, node.name());
    assert_eq!(node.sh("stat -c %U /etc/app/owned").await?, "app");

    // From here on it is a node like any other.
    delete::<MachineConfig>(lab, "all").await?;
    let view = node
        .wait_ended(&new_target(lab, "worker", &config).await?)
        .await?;
    assert_eq!(view.progress(), Progress::Idle, "{view:#?}");
    for path in [
        "/etc/app/a.conf",
        "/etc/app/b.conf",
        "/etc/systemd/system/cups.service",
    ] {
        assert!(!node.exists(path).await?, "{path}");
    }
    assert_eq!(node.unit("app.service", "LoadState").await?, "not-found");
    Ok(())
}
