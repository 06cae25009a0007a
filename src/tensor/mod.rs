//! Tensors on the device, and the tape that differentiates through them.

mod recorded;
mod tape;

use anyhow::Result;

use crate::gpu::{Buffer, Gpu};
pub use recorded::Recorded;
pub use tape::{Tape, checkpoint};

/// The type of a tensor's elements. It serialises as its WGSL name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    /// What every kernel takes.
    #[default]
    F32,
    /// For the solver, elementwise arithmetic and reductions, where [`Gpu::has_f64`].
    F64,
}

impl DType {
    /// The size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// A dense, row-major array on the device. Clones and reshapes share its memory.
///
/// Operations panic on mismatched shapes, which are bugs. Failures of the device are returned
/// when a result is read.
#[derive(Clone)]
pub struct Tensor {
    buffer: Buffer,
    shape: Vec<usize>,
    dtype: DType,
    trace: Option<tape::Trace>,
}

/// A product that wrapped round would let kernels run past a small buffer.
fn elements_in(shape: &[usize]) -> usize {
    let size = shape.iter().try_fold(1usize, |size, &extent| size.checked_mul(extent));
    size.unwrap_or_else(|| panic!("the shape {shape:?} is too large"))
}

impl Tensor {
    /// A tensor with unspecified contents, for a kernel to fill.
    pub fn empty(gpu: &Gpu, shape: &[usize], dtype: DType) -> Self {
        let buffer = gpu.allocate(elements_in(shape).saturating_mul(dtype.bytes()));
        Self { buffer, shape: shape.to_vec(), dtype, trace: None }
    }

    /// An [`empty`](Self::empty) tensor of `shape` with this one's device and type.
    pub fn empty_as(&self, shape: &[usize]) -> Self {
        Self::empty(self.gpu(), shape, self.dtype)
    }

    /// Uploads f32 values.
    pub fn new(gpu: &Gpu, shape: &[usize], values: &[f32]) -> Self {
        Self::from_bytes(gpu, shape, DType::F32, bytemuck::cast_slice(values))
    }

    /// Uploads f64 values, rounded if `dtype` is narrower.
    pub fn from_f64(gpu: &Gpu, shape: &[usize], dtype: DType, values: &[f64]) -> Self {
        match dtype {
            DType::F32 => Self::new(gpu, shape, &Vec::from_iter(values.iter().map(|&v| v as f32))),
            DType::F64 => Self::from_bytes(gpu, shape, dtype, bytemuck::cast_slice(values)),
        }
    }

    /// Uploads elements in the machine's byte order.
    pub fn from_bytes(gpu: &Gpu, shape: &[usize], dtype: DType, bytes: &[u8]) -> Self {
        let size = elements_in(shape).saturating_mul(dtype.bytes());
        assert_eq!(bytes.len(), size, "the values do not fill shape {shape:?}");
        Self { buffer: gpu.upload(bytes), shape: shape.to_vec(), dtype, trace: None }
    }

    /// Waits for the device and returns the elements of an f32 tensor.
    pub fn read(&self) -> Result<Vec<f32>> {
        assert_eq!(self.dtype, DType::F32, "use read_f64");
        self.gpu().read(&self.buffer)
    }

    /// Waits for the device and returns the elements, whatever their type.
    pub fn read_f64(&self) -> Result<Vec<f64>> {
        match self.dtype {
            DType::F32 => Ok(self.read()?.into_iter().map(f64::from).collect()),
            DType::F64 => self.gpu().read(&self.buffer),
        }
    }

    /// Waits for the device and returns the only element.
    pub fn item(&self) -> Result<f64> {
        assert_eq!(self.size(), 1, "{self:?} is not one number");
        Ok(self.read_f64()?[0])
    }

    /// The device that it lives on.
    pub fn gpu(&self) -> &Gpu {
        self.buffer.gpu()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The extents of a tensor known to have `N` axes.
    pub fn dims<const N: usize>(&self) -> [usize; N] {
        self.shape().try_into().unwrap_or_else(|_| panic!("{self:?} should have {N} axes"))
    }

    /// The extent of the last axis.
    pub fn channels(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The same elements under another shape. Free in both directions.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        assert_eq!(self.size(), elements_in(shape), "cannot reshape {self:?} to {shape:?}");
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    /// The same values, as a constant to any tape.
    pub fn detach(&self) -> Self {
        Self { trace: None, ..self.clone() }
    }
}

impl AsRef<Buffer> for Tensor {
    fn as_ref(&self) -> &Buffer {
        &self.buffer
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}{:?}", self.dtype, self.shape)
    }
}
