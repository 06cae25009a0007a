//! What an adapter offers beyond the baseline: matrix units, memory, and a name of its own.

use serde::Serialize;
use wgpu::{CooperativeScalarType, Features};

/// What the kernels that use matrix units need.
pub(super) const MATRIX_FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// Hardware with which a subgroup multiplies square tiles of f16, and sums in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct MatrixUnits {
    /// The side of a tile.
    pub tile: usize,
    /// The invocations in a subgroup. If the driver makes smaller ones, the spare repeat work.
    pub subgroup: usize,
}

impl MatrixUnits {
    pub(super) fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        let info = adapter.get_info();
        // Metal reports a range for all GPUs, and those with matrix units all have 32.
        let is_metal = info.backend == wgpu::Backend::Metal;
        let subgroup = if is_metal { 32 } else { info.subgroup_max_size as usize };
        let usable = adapter.cooperative_matrix_properties().into_iter().filter(|shape| {
            [shape.n_size, shape.k_size] == [shape.m_size; 2]
                && shape.ab_type == CooperativeScalarType::F16
                && shape.cr_type == CooperativeScalarType::F32
        });
        let tile = usable.map(|shape| shape.m_size as usize).max()?;
        // Lavapipe offers them at any width of vector, and crashes at all but one.
        let most = if info.device_type == wgpu::DeviceType::Cpu { tile } else { tile * tile / 2 };
        let fits = (tile..=most).contains(&subgroup);
        (fits && adapter.features().contains(MATRIX_FEATURES)).then_some(Self { tile, subgroup })
    }
}

/// The bytes of a discrete GPU's own memory. Only Vulkan tells.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn dedicated_memory(adapter: &wgpu::Adapter) -> Option<usize> {
    if adapter.get_info().device_type != wgpu::DeviceType::DiscreteGpu {
        return None;
    }
    // SAFETY: the handles are only queried, while `adapter` keeps them alive.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        let instance = vulkan.shared_instance().raw_instance();
        instance.get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    heaps
        .filter(|heap| heap.flags.contains(ash::vk::MemoryHeapFlags::DEVICE_LOCAL))
        .map(|heap| heap.size as usize)
        .max()
}

#[cfg(target_vendor = "apple")]
pub(super) fn dedicated_memory(_adapter: &wgpu::Adapter) -> Option<usize> {
    None
}

/// The name by which schedulers know a card, in hexadecimal. Only Vulkan 1.1 and later tell.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn uuid(adapter: &wgpu::Adapter) -> Option<String> {
    use ash::vk;

    let mut identity = vk::PhysicalDeviceIDProperties::default();
    // SAFETY: the handles are only queried, while `adapter` keeps them alive.
    unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        if vulkan.shared_instance().instance_api_version() < vk::API_VERSION_1_1 {
            return None;
        }
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut identity);
        let instance = vulkan.shared_instance().raw_instance();
        instance.get_physical_device_properties2(vulkan.raw_physical_device(), &mut properties);
    }
    Some(format!("{:032x}", u128::from_be_bytes(identity.device_uuid)))
}

#[cfg(target_vendor = "apple")]
pub(super) fn uuid(_adapter: &wgpu::Adapter) -> Option<String> {
    None
}
