//! Which cards a scheduler has granted to this process.
//!
//! Slurm and its like name them in variables that CUDA, ROCm and Level Zero obey. Vulkan and DX12
//! do not, and would take another job's card.

use itertools::Itertools;

/// Each vendor's PCI number, and its variables. The first that is set counts.
const VARIABLES: [(u32, &[&str]); 3] = [
    (0x10de, &["CUDA_VISIBLE_DEVICES"]),
    (0x1002, &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]),
    (0x8086, &["ZE_AFFINITY_MASK"]),
];

/// What tells a card from the others.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// Its maker's PCI number.
    pub vendor: u32,
    /// The back end that lists it. Each numbers the same cards anew.
    pub backend: String,
    /// Its PCI address, in whose order schedulers count.
    pub address: String,
    /// In hexadecimal, if the back end tells it.
    pub uuid: Option<String>,
}

impl Card {
    /// The variable that withholds this one of `all` cards, if any does. `variable` looks one up.
    pub fn withheld_by(
        &self,
        all: &[Self],
        variable: impl Fn(&str) -> Option<String>,
    ) -> Option<&'static str> {
        let (_, names) = VARIABLES.iter().find(|(vendor, _)| *vendor == self.vendor)?;
        let (name, list) = names.iter().find_map(|&name| Some((name, variable(name)?)))?;
        let alike =
            all.iter().filter(|card| (card.vendor, &card.backend) == (self.vendor, &self.backend));
        let alike = alike.sorted_by_key(|card| &card.address).collect_vec();
        let named = |entry: &str| match entry.trim().split_once('-') {
            // A part of a card has a UUID of its own, so only a lone card is known to hold it.
            Some(("GPU" | "MIG", uuid)) => {
                let start = uuid.replace('-', "").to_lowercase();
                let is_it =
                    |card: &&Self| card.uuid.as_ref().is_some_and(|u| u.starts_with(&start));
                alike.iter().copied().find(is_it).or(alike.iter().copied().exactly_one().ok())
            }
            // Level Zero writes a part of a card after a dot.
            _ => alike.get(entry.trim().split('.').next()?.parse::<usize>().ok()?).copied(),
        };
        // As in CUDA, the list ends at the first entry that names no card.
        let is_granted = list.split(',').map_while(named).any(|card| std::ptr::eq(card, self));
        (!is_granted).then_some(name)
    }
}
