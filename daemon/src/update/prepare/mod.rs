//! Turning a resolved config into operations for this node. Whatever can be
//! refused is refused here, before the drain, and nothing is written.

mod edits;
mod first_boot;
mod kubeadm;
mod kubelet_upgrade;
mod logins;
mod obstructed;
mod on_node;
mod operations;
mod outline;
mod packages;
mod plan;
mod programs;
mod services;
mod software;
mod space;
mod sysctls;
mod trial;

use anyhow::{Context, Result, bail, ensure};
use refit_proto::{
    paths::{CRIO_DROP_IN_PREFIX, FIRST_CONFIG, SETTINGS},
    plan::{Action, Plan},
};

use self::{
    edits::Edits, obstructed::Obstructed, outline::outline, plan::Kubelets, software::Software,
};
use super::{Fetched, Host, Purpose};
use crate::{
    boot::Boot,
    disk::Digest,
    layout::{self, Settings, View, ineffective, kubelet::Launch},
    machine::Machine,
    mailbox::{Request, Resolved},
    store::{
        Disruption, Journal, Kubelet, ManagedArguments, Objects, Store, Subject, Transaction,
        operations::{Kernel, KernelArguments, Marks, Operation, on_disk},
    },
};

pub struct Prepared {
    /// The changes that this node lacks, and the actions for them, to be shown.
    pub plan: Plan,
    pub actions: Vec<Action>,
    /// Why it reboots, where the notes do not say.
    pub reasons: Vec<String>,
    pub transaction: Transaction,
    pub objects: Objects,
    /// The bytes to set aside for the undo.
    pub reserve: u64,
}

impl Prepared {
    /// Stores all that the update and its undo need, and returns the transaction's digest.
    pub fn save(mut self, store: &Store) -> Result<Digest> {
        let digest = self.objects.add_value(&self.transaction)?;
        store.put(&self.objects)?;
        store.reserve(self.reserve)?;
        Ok(digest)
    }
}

pub async fn prepare<M: Machine>(
    host: &Host<'_, M>,
    journal: &Journal,
    request: &Request,
    purpose: impl Into<Purpose>,
    fetched: &Fetched,
) -> Result<Prepared> {
    let purpose = purpose.into();
    let (
        Resolved {
            config, contents, ..
        },
        work,
    ) = (&fetched.resolved, &fetched.packages);
    let store = host.store;
    let settings = Settings::load(host.tree())?;
    let mut old = store.record(journal)?;
    fetched.originals.apply_to(&mut old);
    let obstructed = Obstructed::take_from(store.tree, &mut old)?;
    let (whole_config, config) = (config, &obstructed.leave_out(config.clone()));
    let old_outline = outline(store, &obstructed.leave_out(store.config(&old)?), contents)?;
    let new_outline = outline(store, config, contents)?;
    let facts = host.machine.map(Machine::facts).transpose()?;

    let running = |unit: &str| host.machine?.kubelet_arguments(unit);
    let launch = |view: &View| Launch::find(view, &settings.kubelet, running);
    let describe = |view: &View| layout::kubelet::present(view, &settings.kubelet, running);
    let mut view = View::new(store, &old.paths);
    (view.objects, view.packaged) = (contents.clone(), work.files.clone());
    view.beneath_blocks
        .clone_from(&fetched.originals.beneath_blocks);
    let (configs, repair) = ([&old_outline, &new_outline], purpose.is_local());
    let layout = layout::lay_out(&mut view, host.machine, config, &old, repair).await?;
    let (unwired, size) = (launch(&view)?, facts.as_ref().map(|facts| facts.size));
    let unwired = unwired.as_ref();
    let mut notes = layout::wire(&mut view, &new_outline, unwired, &settings.kubelet, size)?;
    let before = describe(&View::live(store))?;
    // A config that masks or removes the kubelet is still checked against it.
    let after = describe(&view)?.or(before.clone());
    let mut kubelets = Kubelets { before, after };
    if let Some(kubelet) = &kubelets.before {
        refuse_unsuitable(&view, kubelet)?;
    }

    let mut edits = Edits::find(&mut view, layout, &old, repair)?;
    if work.changes.iter().any(|it| it.after.is_some()) {
        edits.remove_after_scripts(&view, &old)?;
    }
    edits.touched.extend(
        work.changes
            .iter()
            .map(|it| Subject::Package(it.name.clone())),
    );
    let mut software = Software::default();
    if let Some(machine) = host.machine {
        let running = launch(&View::live(store))?;
        let programs = [running.as_ref(), unwired].map(|it| it?.program.as_deref());
        let kubelet = (kubelets.before.as_ref(), programs);
        software =
            Software::find(machine, &mut view, &mut edits, fetched, kubelet, purpose).await?;
    }
    if let Some(upgrade) = software.kubelet {
        let version = Some(upgrade.after.to_string());
        kubelets.after = describe(&view)?
            .map(|it| Kubelet { version, ..it })
            .or(kubelets.after);
    }
    notes.extend(
        edits
            .notes
            .drain(..)
            .chain(work.notes.clone())
            .chain(fetched.originals.notes.clone()),
    );
    ineffective::refuse_overridden_for_crio(&view, &edits.paths)?;
    if let Some((machine, launch)) = host.machine.zip(unwired) {
        let replaced = software.kubelet.map(|it| it.after);
        ineffective::refuse_for_old_kubelet(machine, launch, configs, replaced).await?;
    }
    let edited = view.with_edits(&edits.paths);
    if let Some(machine) = host.machine {
        let (of_boot, of_programs) = tokio::join!(
            layout::early_boot::check(machine, &view, &edited, &edits.paths),
            layout::checkers::check(machine, &view, &edited, &edits.paths),
        );
        notes.extend(of_boot?.into_iter().chain(of_programs?));
        edits
            .touched
            .extend(on_node::out_of_step(machine, &view, configs, repair).await?);
    }
    if let Some(machine) = host.machine
        && journal.current.is_none()
        && host.tree().stat(FIRST_CONFIG)?.is_some()
    {
        first_boot::forget_originals(host.tree(), machine, &mut edits.record).await?;
    }
    let wanted = &config.kernel_arguments;
    let release = software.kernel.as_ref().map(|it| it.after.clone());
    let (kernel, managed) =
        kernel_arguments(host, &old.kernel, wanted, release, &mut notes).await?;
    let sysctls = sysctls::track(host.machine, &edited, &old, &mut edits)?;
    let mut node = on_node::find(
        host.machine,
        &view,
        kubelets.before.as_ref(),
        &edits,
        &sysctls,
    )
    .await?;
    let unread = layout::unread::find(&view, host.machine, configs)?;
    node.unread = unread.paths;
    notes.extend(unread.notes);
    let change = plan::Change {
        configs,
        node: &node,
        policy: &request.policy.disruption,
        kubelets: &kubelets,
        touched: &edits.touched,
        reboots_for_kernel: match &facts {
            Some(facts) => plan::kernel_differs(facts, kernel.as_ref(), &old.kernel, &managed),
            None => old_outline.kernel_arguments != *wanted,
        },
    };
    let (mut plan, mut reasons) = (change.plan(), Vec::new());
    for (reason, is_unforeseen) in change.reasons(&plan) {
        match is_unforeseen {
            true => notes.push(reason),
            false => reasons.push(reason),
        }
    }
    software.add_to_plan(&mut plan, work, &mut notes);
    let reboots = plan::reboots(&plan) || purpose.is_reboot();

    let disruption = Disruption::of(plan.drains(), reboots);
    let mut actions = plan::actions(&plan, &edits.paths);

    let mut on_machine = Vec::new();
    if let Some(machine) = host.machine {
        let node = operations::Inputs {
            machine,
            view: &view,
            config: &new_outline,
            policy: &request.policy.disruption,
            edits: &edits.paths,
            kubelets: &kubelets,
            disruption,
            // `refitd apply` drains nothing, so only its reboot ends the pods.
            ends_pods: reboots || plan.drains() && !purpose.is_local(),
        };
        actions = services::resolve(&node, actions, &mut notes).await?;
        on_machine = operations::on_machine(&node, &actions, sysctls.reset).await?;
    }
    let mut operations = packages::operations(
        work,
        software.kernel.clone().map(|it| Kernel {
            arguments: managed.added.clone(),
            ..it
        }),
    );
    operations
        .extend((work.marks != Marks::default()).then(|| Operation::Marks(work.marks.clone())));
    operations.extend(on_disk(kernel, edits.rows, edits.paths, edits.logins));
    if let Some((upgrade, kubelet)) = software.kubelet.zip(kubelets.before.as_ref()) {
        let upgrade = kubelet_upgrade::operation(store.tree, kubelet, upgrade)?;
        operations.push(Operation::KubeletUpgrade(upgrade));
    }
    operations.extend(on_machine);

    fetched.originals.forget_undone_in(&mut edits.record);
    edits.record.kernel = managed;
    edits.record.packages = work.managed.clone().unwrap_or(old.packages.clone());
    edits.record.marked_manual = work.marked_manual.clone().or(old.marked_manual.clone());
    edits.record.config = Some(view.objects.add_value(whole_config)?);
    notes.extend(obstructed.keep_in(&mut edits.record));
    let mut transaction = Transaction {
        record: view.objects.add_value(&edits.record)?,
        operations,
        disruption,
        mounts: Default::default(),
        activation_mounts: Default::default(),
        trial: None,
        reboot_when: request.policy.reboot_when.clone(),
        notes,
    };
    if let Some(facts) = &facts {
        space::note_mounts(&mut transaction, facts);
        let delay = trial::pressure_delay(&plan, &software, purpose.is_reboot());
        let mut trial = trial::terms(&view, &transaction, kubelets, delay, request, &settings)?;
        trial.from_cluster = purpose.is_from_cluster();
        trial.is_watched &= trial.from_cluster;
        let may_hang = transaction.reboots() && facts.has_free_watchdog;
        trial.watchdog = settings.watchdog_timeout().filter(|_| may_hang);
        ensure!(
            trial.before.kubelet.is_some() || !trial.from_cluster || transaction.is_empty(),
            "this node has no kubelet unit to verify an update with; name it as kubelet.unit in {SETTINGS}"
        );
        transaction.trial = Some(trial);
    }
    let is_going_back = purpose.is_going_back() || fetched.is_going_back;
    Ok(Prepared {
        reserve: space::check(host.machine, &view, &transaction, fetched, is_going_back)?,
        plan,
        reasons,
        actions: plan::shown(actions, reboots),
        transaction,
        objects: view.objects,
    })
}

fn refuse_unsuitable(view: &View, kubelet: &Kubelet) -> Result<()> {
    let credentials = [
        view.locate(&kubelet.kubeconfig)?,
        view.resolve(&kubelet.kubeconfig)?,
    ];
    for path in view.wants.keys().chain(view.shared.keys()) {
        if credentials.contains(path) {
            bail!("{path} cannot be changed: it holds the kubelet's credentials");
        }
        if path.starts_with(CRIO_DROP_IN_PREFIX) && kubelet.runtime_socket.contains("containerd") {
            bail!(
                "a ContainerRuntimeConfig is for CRI-O, and this node runs containerd; use a \
                 MachineConfig with /etc/containerd/config.toml, or for pidsLimit and logSizeMax \
                 a KubeletConfig with podPidsLimit and containerLogMaxSize"
            );
        }
    }
    Ok(())
}

/// What to change in the boot loader, and what Refit then manages there.
/// `release` is another kernel to try, which needs an entry even if the arguments stay.
async fn kernel_arguments<M: Machine>(
    host: &Host<'_, M>,
    old: &ManagedArguments,
    wanted: &[String],
    release: Option<String>,
    notes: &mut Vec<String>,
) -> Result<(Option<KernelArguments>, ManagedArguments)> {
    let machine = match host.machine {
        _ if wanted == old.wanted && release.is_none() => return Ok((None, old.clone())),
        Some(machine) => machine,
        None => {
            notes.push(
                "kernel arguments are set only on a running node, which tries them first".into(),
            );
            return Ok((None, old.clone()));
        }
    };
    let change = Boot::new(host.tree(), machine)
        .plan(&old.added, wanted)
        .await;
    let mut change = change.context("kernelArguments cannot be applied")?;
    change.kernel = release;
    let (wanted, added) = (wanted.to_vec(), change.after.clone());
    let needed = change.before != change.after || change.kernel.is_some();
    Ok((needed.then_some(change), ManagedArguments { wanted, added }))
}
