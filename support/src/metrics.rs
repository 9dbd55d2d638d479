//! Prometheus metrics that can also describe themselves, for the reference.

pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::{
    encoding::text,
    metrics::{MetricType, TypedMetric, family::Family},
    registry::{self, Metric},
};

/// What a metric is, whether or not it has a sample yet.
#[derive(Clone, Debug)]
pub struct Description {
    /// As a query spells it.
    pub name: String,
    pub kind: String,
    pub labels: Vec<&'static str>,
    pub help: &'static str,
}

/// All metrics of one program.
///
/// Register a counter without its `_total`, and help without its full stop.
#[derive(Debug, Default)]
pub struct Registry {
    metrics: registry::Registry,
    descriptions: Vec<Description>,
}

impl Registry {
    /// Registers a metric with no labels.
    pub fn single<M>(&mut self, name: &str, help: &'static str) -> M
    where
        M: Metric + TypedMetric + Clone + Default,
    {
        self.add(name, &[], help)
    }

    /// Registers a metric with one sample for each combination of label values.
    pub fn labelled<M, const N: usize>(
        &mut self,
        name: &str,
        labels: [&'static str; N],
        help: &'static str,
    ) -> Labelled<M, N>
    where
        M: Metric + TypedMetric + Default,
    {
        let family = self.add(name, &labels, help);
        Labelled { labels, family }
    }

    fn add<M>(&mut self, name: &str, labels: &[&'static str], help: &'static str) -> M
    where
        M: Metric + TypedMetric + Clone + Default,
    {
        let metric = M::default();
        self.metrics.register(name, help, metric.clone());
        self.descriptions.push(Description {
            name: match M::TYPE {
                MetricType::Counter => format!("{name}_total"),
                _ => name.to_owned(),
            },
            kind: M::TYPE.as_str().to_owned(),
            labels: labels.to_vec(),
            help,
        });
        metric
    }

    pub fn descriptions(&self) -> &[Description] {
        &self.descriptions
    }

    /// The present values, as OpenMetrics text.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut out = String::new();
        text::encode(&mut out, &self.metrics)?;
        Ok(out)
    }
}

type LabelSet = Vec<(&'static str, String)>;

/// A metric with `N` labels. Clones share their samples.
#[derive(Clone, Debug)]
pub struct Labelled<M, const N: usize> {
    labels: [&'static str; N],
    family: Family<LabelSet, M>,
}

impl<M: Clone + Default, const N: usize> Labelled<M, N> {
    /// The sample with these label values, created at zero if it is new.
    pub fn with(&self, values: [&str; N]) -> M {
        self.family.get_or_create_owned(&self.label_set(values))
    }

    pub fn remove(&self, values: [&str; N]) {
        self.family.remove(&self.label_set(values));
    }

    pub fn clear(&self) {
        self.family.clear();
    }

    fn label_set(&self, values: [&str; N]) -> LabelSet {
        let values = values.map(str::to_owned);
        self.labels.into_iter().zip(values).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_described_as_it_is_served() {
        let mut registry = Registry::default();
        let failures: Labelled<Counter, 1> = registry.labelled("failures", ["why"], "Failures");
        assert_eq!(registry.descriptions()[0].name, "failures_total");
        failures.with(["a \"b\"\n"]).inc();
        let served = registry.encode().unwrap();
        assert!(
            served.contains(r#"failures_total{why="a \"b\"\n"} 1"#),
            "{served}"
        );
    }
}
