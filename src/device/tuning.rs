//! What is fast on a device, for the code above it that has a choice of algorithms.

/// No field changes what an op means.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// Whether reading an element makes the host wait for all the work that is queued.
    pub(crate) reading_waits: bool,
    /// About the elements that a kernel must have for the cost of its launch not to matter.
    pub(crate) launch_elements: usize,
    /// Whether computing a value twice, even with `exp`, is faster than storing it.
    pub(crate) is_memory_bound: bool,
    /// Whether vectors run along the last axis, so that a short one leaves most lanes empty.
    pub(crate) needs_long_rows: bool,
    pub(crate) has_depthwise_kernel: bool,
    /// Whether products and convolutions can apply a formula to their result before they store it.
    pub(crate) has_epilogues: bool,
    /// Whether it offers to run a [`Sequence`](super::Sequence).
    pub(crate) runs_sequences: bool,
}

impl Tuning {
    pub(super) const CPU: Self = Self {
        reading_waits: false,
        launch_elements: 1 << 15,
        is_memory_bound: false,
        needs_long_rows: true,
        has_depthwise_kernel: true,
        has_epilogues: true,
        runs_sequences: true,
    };

    pub(super) const GPU: Self = Self {
        reading_waits: true,
        launch_elements: 1 << 22,
        is_memory_bound: true,
        needs_long_rows: false,
        has_depthwise_kernel: false,
        has_epilogues: false,
        runs_sequences: false,
    };
}
