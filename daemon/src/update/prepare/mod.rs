//! Turning a config into a script for this node. Whatever can be refused is
//! refused here, before the drain, and nothing is written.

mod first_boot;
mod needs;
mod room;
mod services;

use anyhow::{Context, Result, bail, ensure};
use refit_proto::{
    config::NodeConfig,
    paths::{CRIO_DROP_IN_PREFIX, FIRST_CONFIG, SETTINGS},
    plan::{Action, Plan},
};

use super::{Host, Order, Origin, Request, edits::Edits, sysctls, trial};
use crate::{
    boot::Boot,
    layout::{self, View, kubelet::Launch},
    machine::Machine,
    settings::Settings,
    store::{Journal, KernelArguments, KernelChange, Kubelet, Objects, Script},
};

pub struct Prepared {
    /// The changes that this node lacks.
    pub plan: Plan,
    pub script: Script,
    pub objects: Objects,
}

/// The kubelet's set-up before the update and after it.
pub(super) struct Kubelets {
    pub before: Option<Kubelet>,
    pub after: Option<Kubelet>,
}

pub async fn prepare<M: Machine>(
    host: &Host<'_, M>,
    journal: &Journal,
    request: &Request,
    order: &Order,
    config: &NodeConfig,
) -> Result<Prepared> {
    let settings = Settings::load(host.tree())?;
    let old = host.store.record(journal)?;
    let old_config = host.store.config(&old)?;
    let facts = host.machine.map(Machine::facts).transpose()?;

    let running = |unit: &str| host.machine?.kubelet_arguments(unit);
    let launch = |view: &View| Launch::find(view, &settings.kubelet, running);
    let describe = |view: &View| {
        let described = launch(view)?.map(|l| l.describe(view, &settings.kubelet));
        described.transpose()
    };
    let mut view = View::new(host.store, &old.paths);
    let parts = layout::lay_out(&mut view, config)?;
    let (unwired, size) = (launch(&view)?, facts.as_ref().map(|facts| facts.size));
    let mut notes = layout::wire(&mut view, config, unwired.as_ref(), &settings.kubelet, size)?;
    let before = describe(&View::live(host.store))?;
    // A config that masks or removes the kubelet is still judged by it.
    let after = describe(&view)?.or(before.clone());
    let kubelets = Kubelets { before, after };
    if let Some(kubelet) = &kubelets.before {
        refuse_misfits(&view, kubelet)?;
    }

    let mut edits = Edits::find(&mut view, parts, &old, order.origin == Origin::Local)?;
    if let Some(machine) = host.machine
        && journal.current.is_none()
        && host.tree().stat(FIRST_CONFIG)?.is_some()
    {
        first_boot::disown(host.tree(), machine, &mut edits.record).await?;
    }
    let (kernel, held) = kernel_change(host, &old.kernel, config, &mut notes).await?;
    let change = needs::Change {
        configs: [&old_config, config],
        policy: &request.policy.disruption,
        kubelets: &kubelets,
        touched: &edits.touched,
        reboots_for_kernel: match &facts {
            Some(facts) => needs::kernel_differs(facts, kernel.as_ref(), &old.kernel, &held),
            None => old_config.kernel_arguments != config.kernel_arguments,
        },
    };
    let plan = change.plan();
    let mut actions = needs::actions(&plan, &edits.paths, order.assignment.is_reboot());
    if let Some(machine) = host.machine {
        actions = services::resolve(machine, &view, &kubelets, actions, &mut notes).await?;
    }

    edits.record.kernel = held;
    edits.record.config = Some(view.objects.add_value(config)?);
    let mut script = Script {
        record: view.objects.add_value(&edits.record)?,
        sysctls: match host
            .machine
            .filter(|_| actions.contains(&Action::ApplySysctls))
        {
            Some(machine) => sysctls::present(machine, &view, &edits.paths)?,
            None => Default::default(),
        },
        drains: plan.drains() || order.assignment.is_reboot(),
        edits: edits.paths,
        part_edits: edits.parts,
        kernel,
        actions,
        mounts: Default::default(),
        trial: None,
        reboot_when: request.policy.reboot_when.clone(),
        notes,
    };
    if let Some(facts) = &facts {
        script.mounts = room::mounts(&script, facts);
        let mut trial = trial::terms(&view, &script, kubelets, request, &settings)?;
        trial.from_cluster = order.origin == Origin::Cluster;
        ensure!(
            trial.before.kubelet.is_some() || !trial.from_cluster || script.is_empty(),
            "this node has no kubelet unit to judge an update by; name it as kubelet.unit in {SETTINGS}"
        );
        script.trial = Some(trial);
    }
    room::check(host.store, &script, &view.objects)?;
    Ok(Prepared {
        plan,
        script,
        objects: view.objects,
    })
}

fn refuse_misfits(view: &View, kubelet: &Kubelet) -> Result<()> {
    let credentials = [
        view.locate(&kubelet.kubeconfig)?,
        view.resolve(&kubelet.kubeconfig)?,
    ];
    for path in view.wants.keys() {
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

/// What to change in the boot loader, and what Refit then holds there.
async fn kernel_change<M: Machine>(
    host: &Host<'_, M>,
    old: &KernelArguments,
    config: &NodeConfig,
    notes: &mut Vec<String>,
) -> Result<(Option<KernelChange>, KernelArguments)> {
    let wanted = config.kernel_arguments.clone();
    let machine = match host.machine {
        _ if wanted == old.wanted => return Ok((None, old.clone())),
        Some(machine) => machine,
        None => {
            notes.push(
                "kernel arguments are set only on a running node, which tries them first".into(),
            );
            return Ok((None, old.clone()));
        }
    };
    let tree = host.tree();
    let change = Boot { tree, machine }.plan(&old.added, &wanted).await;
    let change = change.context("kernelArguments cannot be applied")?;
    let added = change.after.clone();
    let needed = change.before != change.after;
    Ok((needed.then_some(change), KernelArguments { wanted, added }))
}
