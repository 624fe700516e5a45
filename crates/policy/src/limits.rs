//! What a task may consume.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::invalid::Invalid;
use crate::quantity::{ByteSize, Count, Cpus, TimeSpan};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const MOST_BYTES: u64 = 1 << 50;
const MINUTE: u64 = 60_000;
const YEAR: u64 = 365 * 24 * 60 * MINUTE;

/// The limits of one run, as `context.limits` shows them to a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limits {
    /// Memory, scratch files included.
    pub memory_bytes: u64,
    /// Share of the processors, in thousandths of one.
    pub millicpus: u64,
    /// Processes and threads at one time.
    pub processes: u64,
    /// Time on the clock.
    pub wall_ms: u64,
    /// Processor time, over all processes.
    pub cpu_ms: u64,
    /// Bytes in the scratch folders.
    pub disk_bytes: u64,
    /// Bytes of output.
    pub output_bytes: u64,
    /// Bytes through the proxy.
    pub network_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 2 * GIB,
            millicpus: 2000,
            processes: 512,
            wall_ms: 10 * MINUTE,
            cpu_ms: 20 * MINUTE,
            disk_bytes: GIB,
            output_bytes: 256 * MIB,
            network_bytes: GIB,
        }
    }
}

/// The limits that a task's definition or a request sets. The others keep their value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitOverrides {
    /// From 1MiB to 1024TiB.
    pub memory: Option<ByteSize>,
    /// From 0.01 to 4096.
    pub cpus: Option<Cpus>,
    /// From 1 to 4,000,000.
    pub processes: Option<Count>,
    /// From 1ms to 365d.
    pub wall_time: Option<TimeSpan>,
    /// From 1ms to 365d.
    pub cpu_time: Option<TimeSpan>,
    /// From 64KiB to 1024TiB.
    pub disk: Option<ByteSize>,
    /// Up to 1024TiB.
    pub output: Option<ByteSize>,
    /// Up to 1024TiB.
    pub network: Option<ByteSize>,
}

/// What a request's limits may do to the task's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitRule {
    /// Replace them, as in a local run.
    Set,
    /// Lower them; asking for more is refused.
    #[default]
    LowerOnly,
}

impl Limits {
    /// The lowest value of each limit.
    pub(crate) const LEAST: Self = Self {
        memory_bytes: MIB,
        millicpus: 10,
        processes: 1,
        wall_ms: 1,
        cpu_ms: 1,
        disk_bytes: 64 << 10,
        output_bytes: 0,
        network_bytes: 0,
    };

    /// The highest.
    pub(crate) const MOST: Self = Self {
        memory_bytes: MOST_BYTES,
        millicpus: 4_096_000,
        processes: 4_000_000,
        wall_ms: YEAR,
        cpu_ms: YEAR,
        disk_bytes: MOST_BYTES,
        output_bytes: MOST_BYTES,
        network_bytes: MOST_BYTES,
    };

    /// Each limit as `context.limits` has it, in the order of [`Self::described`].
    pub(crate) fn fields(&self) -> [(&'static str, i64); 8] {
        let fields = [
            ("memory_bytes", self.memory_bytes),
            ("millicpus", self.millicpus),
            ("processes", self.processes),
            ("wall_ms", self.wall_ms),
            ("cpu_ms", self.cpu_ms),
            ("disk_bytes", self.disk_bytes),
            ("output_bytes", self.output_bytes),
            ("network_bytes", self.network_bytes),
        ];
        fields.map(|(key, value)| (key, i64::try_from(value).unwrap_or(i64::MAX)))
    }

    /// These limits with `overrides` applied, each checked against its range and the rule.
    pub fn with(self, overrides: &LimitOverrides, rule: LimitRule) -> Result<Self, Invalid> {
        let mut new = self;
        macro_rules! apply {
            ($key:ident, $field:ident, $unit:ident) => {
                if let Some(wanted) = overrides.$key {
                    let range = $unit(Self::LEAST.$field)..=$unit(Self::MOST.$field);
                    check(stringify!($key), wanted, range, $unit(self.$field), rule)?;
                    new.$field = wanted.0;
                }
            };
        }
        apply!(memory, memory_bytes, ByteSize);
        apply!(cpus, millicpus, Cpus);
        apply!(processes, processes, Count);
        apply!(wall_time, wall_ms, TimeSpan);
        apply!(cpu_time, cpu_ms, TimeSpan);
        apply!(disk, disk_bytes, ByteSize);
        apply!(output, output_bytes, ByteSize);
        apply!(network, network_bytes, ByteSize);
        Ok(new)
    }

    /// Each limit's name in a task's definition, its number, and the value as people write it.
    pub fn described(&self) -> [(&'static str, u64, String); 8] {
        let size = |name, bytes| (name, bytes, ByteSize(bytes).to_string());
        let time = |name, ms| (name, ms, TimeSpan(ms).to_string());
        [
            size("memory", self.memory_bytes),
            ("cpus", self.millicpus, Cpus(self.millicpus).to_string()),
            ("processes", self.processes, self.processes.to_string()),
            time("wall_time", self.wall_ms),
            time("cpu_time", self.cpu_ms),
            size("disk", self.disk_bytes),
            size("output", self.output_bytes),
            size("network", self.network_bytes),
        ]
    }
}

fn check<T: Ord + Display>(
    key: &str,
    wanted: T,
    range: RangeInclusive<T>,
    current: T,
    rule: LimitRule,
) -> Result<(), Invalid> {
    if !range.contains(&wanted) {
        return Err(Invalid::new(
            format!("the limit `{key}` cannot be {wanted}"),
            format!("choose a value from {} to {}", range.start(), range.end()),
        ));
    }
    if rule == LimitRule::LowerOnly && wanted > current {
        return Err(Invalid::new(
            format!("a request can only lower the limit `{key}`, and {wanted} is above {current}"),
            format!("ask for {current} or less, or raise the task's limit in the policy folder"),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_toml_agree() {
        let json = r#"{"memory": "64M", "cpus": 0.5, "processes": 8, "wall_time": "5s"}"#;
        let toml = "memory = 67108864\ncpus = '500m'\nprocesses = 8\nwall_time = '5000ms'";
        let overrides: LimitOverrides = serde_json::from_str(json).unwrap();
        assert_eq!(overrides, toml::from_str(toml).unwrap());
        let written = serde_json::to_string(&overrides).unwrap();
        assert_eq!(overrides, serde_json::from_str(&written).unwrap());
        assert!(serde_json::from_str::<LimitOverrides>(r#"{"memroy": 1}"#).is_err());
    }

    #[test]
    fn only_a_local_run_raises_a_limit() {
        let memory = |bytes, rule| {
            let overrides = LimitOverrides {
                memory: Some(ByteSize(bytes)),
                ..LimitOverrides::default()
            };
            let limits = Limits::default().with(&overrides, rule);
            limits.map(|limits| limits.memory_bytes)
        };
        assert_eq!(memory(8 * GIB, LimitRule::Set), Ok(8 * GIB));
        assert_eq!(memory(GIB, LimitRule::LowerOnly), Ok(GIB));
        assert!(memory(8 * GIB, LimitRule::LowerOnly).is_err());
        assert!(memory(0, LimitRule::Set).is_err());
    }
}
