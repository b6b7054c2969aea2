//! Dividing a host's cores among its ranks.
use super::rivals::threads;
use super::wire::Wire;
use crate::device::Cpu;

/// Limits this rank's default thread count to its share of the cores. `host` connects the ranks of this host.
pub(super) fn share(host: &Wire) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:")).unwrap_or_default();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Cpu::limit_default_threads(threads(cores, &host.texts(mask.trim()), host.rank()));
}
