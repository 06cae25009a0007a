//! Lists the machine's adapters, and chooses one.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::abilities::uuid;
use super::{AdapterSummary, Card, Options};

const NO_ADAPTER: &str = "no Vulkan, Metal or DX12 adapter was found. Install your GPU's driver, \
    or on Linux without a GPU Mesa's lavapipe: `apt install mesa-vulkan-drivers libvulkan1`, \
    `dnf install mesa-vulkan-drivers`, or `scripts/demo` in a checkout, which does it for you";

/// The adapters that this process may use, the default first. Having none is an error that says
/// how to get one.
pub fn adapters() -> Result<Vec<AdapterSummary>> {
    Ok(fastest_first()?.iter().map(AdapterSummary::of).collect())
}

pub(super) fn fastest_first() -> Result<Vec<wgpu::Adapter>> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    ensure!(!found.is_empty(), NO_ADAPTER);
    // A driver may list like cards in another order for each process.
    found.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        let rank = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => 0,
            wgpu::DeviceType::IntegratedGpu => 1,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
            wgpu::DeviceType::Cpu => 3,
        };
        (rank, info.backend as u8, info.device_pci_bus_id)
    });
    granted(found)
}

fn granted(found: Vec<wgpu::Adapter>) -> Result<Vec<wgpu::Adapter>> {
    let card = |adapter: &wgpu::Adapter| {
        let wgpu::AdapterInfo { vendor, backend, device_pci_bus_id, .. } = adapter.get_info();
        let backend = backend.to_string();
        Card { vendor, backend, address: device_pci_bus_id, uuid: uuid(adapter) }
    };
    let cards = found.iter().map(card).collect_vec();
    let withheld =
        cards.iter().map(|card| card.withheld_by(&cards, |name| std::env::var(name).ok()));
    let withheld = withheld.collect_vec();
    ensure!(
        withheld.contains(&None),
        "{} grants none of this machine's cards; ask the scheduler for one, or unset it",
        withheld.iter().flatten().unique().join(" or ")
    );
    Ok(found.into_iter().zip(withheld).filter(|(_, by)| by.is_none()).map(|(own, _)| own).collect())
}

/// The adapter that `options` name. Ranks take those of the fastest kind in turn.
pub(super) fn choose(options: &Options) -> Result<wgpu::Adapter> {
    let wanted = options.adapter.clone().unwrap_or_default();
    let mut found = fastest_first()?;
    let last = found.len() - 1;
    match wanted.parse::<usize>() {
        Ok(index) if index <= last => return Ok(found.swap_remove(index)),
        // Longer numbers are parts of names, such as 4090.
        Ok(0..100) => found.clear(),
        _ => {
            found.retain(|own| own.get_info().name.to_lowercase().contains(&wanted.to_lowercase()))
        }
    }
    let kind =
        |adapter: &wgpu::Adapter| (adapter.get_info().device_type, adapter.get_info().backend);
    let best = found.first().map(kind).with_context(|| {
        format!(
            "no adapter's name contains '{wanted}', and the last index is {last}; \
             `fieldwright devices` lists them"
        )
    })?;
    found.retain(|adapter| kind(adapter) == best);
    Ok(found.swap_remove(options.ranks.local % found.len()))
}
