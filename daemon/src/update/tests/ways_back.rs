//! A node's life as a seeded series of updates, drops, undos, boots and changes by hand.
//! After each step, no way back may have done harm, and the status must match the disk.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::{
    api::WithdrawnEntry,
    config::{NodeConfig, User, UserAccount},
    node::Outcome,
};

use super::{
    configs::{self, Change, KUBELET_PROGRAM, POISON},
    dpkg,
    failed_boots::{text, with_secret},
    node::{Node, request},
    package_drift::{repair, reported},
};
use crate::{
    disk::{Meta, Tree},
    guard::drift,
    mailbox::Request,
    store::{Store, operations::Loader},
    sys::Version,
};

const KEYS: &str = "/home/ada/.ssh/authorized_keys";
const SUDO_RULE: &str = "/etc/sudoers.d/admin";
const TOKEN: &str = "/etc/token";
const NOTICE: &str = "/srv/notice/text";

/// What the pool's sources ask for.
#[derive(Clone, Debug, Default, PartialEq)]
struct Sources {
    key: u32,
    token: u32,
    has_admin: bool,
    app: Option<u32>,
    has_db: bool,
    kubelet: Option<u32>,
    notice: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Update,
    FailedUpdate,
    Drop,
    Undo,
    Boot,
    SlowBoot,
    BrokenBoot,
    ByHand,
    Repair,
}

/// The version of `app`, and the kubelet's minor version.
#[derive(Clone, Copy, Debug)]
struct Versions {
    app: u32,
    kubelet: u32,
}

struct Life {
    node: Node,
    dice: fastrand::Rng,
    counter: u32,
    /// What the node says that it runs.
    running: Sources,
    /// The same before the last change, if that can be undone, with the versions then.
    before: Option<(Sources, Versions)>,
    /// The same at the last boot that worked.
    booted: (Sources, Versions),
    app_by_hand: Option<u32>,
    has_tool: bool,
    own_files: BTreeMap<String, String>,
}

impl Sources {
    fn config(&self) -> NodeConfig {
        let mut config = configs::first();
        let user = User {
            ssh_keys: vec![format!("ssh-ed25519 key-{}", self.key)],
            password_hash: Some(format!("$6${}", self.key).as_str().into()),
        };
        config.users.insert("ada".into(), user);
        configs::quiet_file(&mut config, TOKEN, &self.token.to_string());
        if self.has_admin {
            config.accounts.insert(
                "admin".into(),
                UserAccount {
                    no_create_home: Some(true),
                    ..UserAccount::default()
                },
            );
            configs::quiet_file(&mut config, SUDO_RULE, "admin ALL=(ALL) ALL\n");
        }
        if let Some(version) = self.app {
            configs::package(&mut config, "app", Some(&version.to_string()));
        }
        if self.has_db {
            configs::package(&mut config, "db", Some("1"));
        }
        if let Some(minor) = self.kubelet {
            let kubelet = configs::program(&format!("\x7fELF Kubernetes v1.{minor}.0"));
            config
                .paths
                .insert(KUBELET_PROGRAM.parse().unwrap(), kubelet);
        }
        if let Some(notice) = self.notice {
            configs::quiet_file(&mut config, NOTICE, &notice.to_string());
        }
        config
    }
}

impl Life {
    fn next(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    fn versions(&self) -> Versions {
        Versions {
            app: dpkg::installed(&self.node.disk)
                .version("app")
                .unwrap()
                .parse()
                .unwrap(),
            kubelet: Version::find(&text(&self.node, KUBELET_PROGRAM).unwrap())
                .unwrap()
                .minor,
        }
    }

    fn order(&mut self, config: NodeConfig) -> Request {
        with_secret(request(&format!("config-{}", self.next()), config), TOKEN)
    }

    async fn roll_out(&mut self, sources: Sources, order: &Request) {
        let versions = self.versions();
        self.node.finish(order).await;
        assert_eq!(self.node.outcome(), Outcome::Done);
        self.before = Some((std::mem::replace(&mut self.running, sources), versions));
    }

    fn updated(&mut self) -> Sources {
        let (mut sources, number) = (self.running.clone(), self.next());
        for _ in 0..self.dice.usize(1..4) {
            match self.dice.u8(..7) {
                0 => sources.key = number,
                1 => sources.token = number,
                2 => sources.has_admin = !sources.has_admin,
                3 => sources.app = Some(number),
                4 => sources.has_db = true,
                5 => sources.kubelet = Some((self.versions().kubelet + 1).min(36)),
                _ => sources.notice = Some(number),
            }
        }
        sources
    }

    fn write_by_hand(&self, path: &str, contents: &str) {
        configs::write(Tree(&self.node.disk), path, contents, Meta::root(0o644)).unwrap();
    }

    fn change_by_hand(&mut self) {
        let number = self.next();
        match self.dice.u8(..4) {
            0 => {
                dpkg::install_by_hand(&self.node.disk, "app", &number.to_string());
                (self.app_by_hand, self.before) = (Some(number), None);
            }
            1 => {
                dpkg::install_by_hand(&self.node.disk, "tool", "1");
                self.has_tool = true;
            }
            2 if self.running.notice.is_some() => self.write_by_hand(NOTICE, "edited"),
            _ => {
                let path = format!("/srv/notice/own-{number}");
                self.write_by_hand(&path, "own");
                self.own_files.insert(path, "own".into());
            }
        }
    }

    async fn boot(&mut self) {
        self.node.boot();
        self.node.finish(&Request::default()).await;
    }

    /// Takes a step, and returns the lowest versions that the rules allow after it.
    async fn take(&mut self, step: Step) -> Versions {
        let (mut lowest, boots) = (self.versions(), self.node.boots.get());
        match step {
            Step::Update => {
                let sources = self.updated();
                let order = self.order(sources.config());
                self.roll_out(sources, &order).await;
            }
            Step::FailedUpdate => {
                let mut config = self.updated().config();
                Change::Sshd.make(&mut config, POISON);
                let order = self.order(config);
                self.node.finish(&order).await;
                assert!(matches!(self.node.outcome(), Outcome::RolledBack { .. }));
            }
            Step::Drop => {
                let mut sources = self.running.clone();
                sources.app.take_if(|_| self.dice.bool());
                sources.kubelet.take_if(|_| self.dice.bool());
                sources.notice.take_if(|_| self.dice.bool());
                sources.has_db &= self.dice.bool();
                let order = self.order(sources.config());
                self.roll_out(sources, &order).await;
            }
            Step::Undo => {
                if let Some((sources, versions)) = self.before.take() {
                    let mut order = self.order(sources.config());
                    // The agent lists the entries that the undo changes or removes.
                    let changed = [
                        ("app", sources.app != self.running.app),
                        ("db", sources.has_db != self.running.has_db),
                        (KUBELET_PROGRAM, sources.kubelet != self.running.kubelet),
                    ];
                    let undone = changed
                        .iter()
                        .filter(|(_, is_changed)| *is_changed)
                        .map(|(name, _)| WithdrawnEntry::new(name, "").undone());
                    (
                        order.policy.withdrawn.programs,
                        order.policy.withdrawn.packages,
                    ) = undone.partition(|entry| entry.name == KUBELET_PROGRAM);

                    // A pin that was in the earlier sources is asked for again, whatever the node had then.
                    lowest = Versions {
                        app: sources
                            .app
                            .filter(|_| sources.app != self.running.app)
                            .unwrap_or(versions.app),
                        ..versions
                    };
                    self.roll_out(sources, &order).await;
                    let now = self.versions();
                    assert_eq!(
                        (now.app, now.kubelet),
                        (lowest.app, lowest.kubelet),
                        "an undo takes software back"
                    );
                    self.before = None;
                }
            }
            Step::Boot | Step::SlowBoot => {
                self.node.broken_runtime_until_boot.set(
                    (step == Step::SlowBoot && self.node.journal().fallback.is_some())
                        .then_some(boots + 1),
                );
                self.boot().await;
            }
            Step::BrokenBoot => {
                let mut config = self.running.config();
                configs::quiet_file(&mut config, configs::LATENT, POISON);
                let order = self.order(config);
                self.node.finish(&order).await;
                self.boot().await;
                assert_eq!(
                    text(&self.node, configs::LATENT),
                    None,
                    "the node is stranded"
                );
                let (booted, versions) = self.booted.clone();
                let is_by_hand = self.app_by_hand == Some(lowest.app);
                lowest.app = lowest
                    .app
                    .min(if is_by_hand { u32::MAX } else { versions.app });
                // Of the software, the node may say either config's entry, as long as that is true or reported.
                let entries = self.stored_config();
                self.running.app = entries
                    .packages
                    .get("app")
                    .map(|entry| entry.version.as_ref().unwrap().parse().unwrap());
                self.running.kubelet = entries
                    .paths
                    .contains_key(KUBELET_PROGRAM)
                    .then_some(lowest.kubelet);
                (self.running.has_db, self.running.notice, self.before) =
                    (booted.has_db, booted.notice, None);
            }
            Step::ByHand => self.change_by_hand(),
            Step::Repair => {
                let request = repair(&self.next().to_string());
                self.node.finish(&request).await;
                assert_eq!(reported(&self.node), [""; 0]);
                lowest.app = self.running.app.unwrap_or(lowest.app);
                self.before = None;
            }
        }
        if self.node.boots.get() > boots {
            self.booted = (self.running.clone(), self.versions());
        }
        lowest
    }

    fn stored_config(&self) -> crate::store::Config {
        let store = Store::at(Tree(&self.node.disk)).unwrap();
        store
            .config(&store.record(&self.node.journal()).unwrap())
            .unwrap()
    }

    fn assert_no_revoked_credential_is_back(&self) {
        let (running, read) = (&self.running, |path| {
            text(&self.node, path).unwrap_or_default()
        });
        let keys = read(KEYS);
        let keys: Vec<_> = keys.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(keys, [format!("ssh-ed25519 key-{}", running.key)]);
        assert!(read("/etc/shadow").starts_with(&format!("ada:$6${}:", running.key)));
        assert_eq!(read(TOKEN), running.token.to_string());
        assert_eq!(
            [
                read("/etc/passwd").contains("admin:"),
                !read(SUDO_RULE).is_empty()
            ],
            [running.has_admin; 2]
        );
    }

    fn assert_nothing_of_others_is_lost(&self) {
        for (path, contents) in &self.own_files {
            assert_eq!(text(&self.node, path).as_ref(), Some(contents), "{path}");
        }
        assert_eq!(
            dpkg::installed(&self.node.disk).get("tool").is_some(),
            self.has_tool
        );
        assert_eq!(dpkg::broken(&self.node.disk), [""; 0]);
    }

    fn assert_status_matches_disk(&self) {
        let (running, versions) = (&self.running, self.versions());
        let store = Store::at(Tree(&self.node.disk)).unwrap();
        let paths = drift::scan(&store, &store.record(&self.node.journal()).unwrap());
        let notice_differs = running
            .notice
            .is_some_and(|notice| text(&self.node, NOTICE) != Some(notice.to_string()));
        assert_eq!(
            paths,
            BTreeSet::from_iter(notice_differs.then(|| NOTICE.to_owned()))
        );
        assert!(
            running
                .kubelet
                .is_none_or(|minor| minor == versions.kubelet)
        );
        assert_eq!(
            dpkg::installed(&self.node.disk).get("db").is_some(),
            running.has_db
        );
        let app_differs = running.app.is_some_and(|version| version != versions.app);
        assert_eq!(
            reported(&self.node).len(),
            usize::from(app_differs),
            "{:?}",
            reported(&self.node)
        );
    }
}

#[tokio::test]
async fn no_way_back_does_harm() {
    const LIVES: u64 = 40;
    const STEPS: usize = 25;
    use Step::*;
    let start = Node::new(Loader::Debian).await;
    start.server_version.set("v1.36.0");
    let mut taken = BTreeMap::<Step, u32>::new();
    for seed in 0..LIVES {
        let sources = Sources::default();
        let mut life = Life {
            node: start.clone(),
            dice: fastrand::Rng::with_seed(seed),
            counter: 0,
            running: sources.clone(),
            before: None,
            booted: (
                sources.clone(),
                Versions {
                    app: 0,
                    kubelet: 33,
                },
            ),
            app_by_hand: None,
            has_tool: false,
            own_files: [(dpkg::data_of("db"), "from a tarball".into())].into(),
        };
        life.write_by_hand(&dpkg::data_of("db"), "from a tarball");
        let order = life.order(sources.config());
        life.node.finish(&order).await;
        for _ in 0..STEPS {
            let step = life
                .dice
                .choice([
                    Update,
                    Update,
                    Update,
                    FailedUpdate,
                    Drop,
                    Undo,
                    Boot,
                    SlowBoot,
                    BrokenBoot,
                    ByHand,
                    ByHand,
                    Repair,
                ])
                .unwrap();
            println!(
                "seed {seed}: {step:?} from {:?} and {:?}",
                life.running,
                life.versions()
            );
            *taken.entry(step).or_default() += 1;
            let (lowest, now) = (life.take(step).await, life.versions());
            assert!(
                now.app >= lowest.app && now.kubelet >= lowest.kubelet,
                "{now:?} is below {lowest:?}"
            );
            life.assert_no_revoked_credential_is_back();
            life.assert_nothing_of_others_is_lost();
            life.assert_status_matches_disk();
        }
    }
    println!("{taken:?}");
}
