//! An extension of burn's backends: operations that run as one CPU kernel, forward and backward.

pub(crate) mod attention;
mod attention_backward;
pub(crate) mod operations;

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops};
use burn_flex::{Flex, FlexTensor};
use burn_tensor::backend::Backend;
use burn_tensor::{Tensor, TensorData, TensorPrimitive};

/// A row-major f32 matrix in main memory. Clones share the values until one is changed.
#[derive(Clone)]
pub(crate) struct Matrix(FlexTensor);

impl Matrix {
    pub fn new(values: Vec<f32>, width: usize) -> Self {
        let shape = [values.len() / width, width];
        Self(FlexTensor::from_data(TensorData::new(values, shape)))
    }

    pub fn width(&self) -> usize {
        self.0.layout().shape()[1]
    }

    pub fn values(&self) -> &[f32] {
        self.0.storage()
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        self.0.storage_mut()
    }
}

pub(crate) trait Operation<const INPUTS: usize>: Send + 'static {
    /// What the backward pass needs to have saved of the inputs.
    type Saved: Send;

    fn save(&self, inputs: &[Matrix; INPUTS]) -> Self::Saved;
    fn forward(&self, inputs: [Matrix; INPUTS]) -> Matrix;
    fn backward(&self, saved: Self::Saved, gradient: Matrix) -> [Matrix; INPUTS];
}

/// A backend that runs fused operations. The defaults copy through main memory, so no GPU uses them.
pub(crate) trait FusedOps: Backend {
    fn matrix(tensor: Tensor<Self, 2>) -> Matrix {
        Matrix(FlexTensor::from_data(tensor.into_data().convert::<f32>()))
    }

    fn tensor(matrix: Matrix, device: &Self::Device) -> Tensor<Self, 2> {
        Tensor::from_data(matrix.0.into_data(), device)
    }

    fn fuse<const N: usize>(operation: impl Operation<N>, inputs: [Tensor<Self, 2>; N]) -> Tensor<Self, 2> {
        let device = inputs[0].device();
        Self::tensor(operation.forward(inputs.map(Self::matrix)), &device)
    }
}

impl FusedOps for Flex {
    fn matrix(tensor: Tensor<Self, 2>) -> Matrix {
        Matrix(tensor.into_primitive().tensor().to_contiguous())
    }

    fn tensor(matrix: Matrix, _: &Self::Device) -> Tensor<Self, 2> {
        float(matrix.0)
    }
}

#[cfg(feature = "cuda")]
impl FusedOps for burn_cuda::Cuda {}

#[cfg(feature = "wgpu")]
impl FusedOps for burn_wgpu::Wgpu {}

impl<B: FusedOps> FusedOps for Autodiff<B> {
    fn matrix(tensor: Tensor<Self, 2>) -> Matrix {
        B::matrix(tensor.inner())
    }

    fn fuse<const N: usize>(operation: impl Operation<N>, inputs: [Tensor<Self, 2>; N]) -> Tensor<Self, 2> {
        let device = inputs[0].device();
        let tracked = inputs.map(|input| input.into_primitive().tensor());
        let nodes = tracked.each_ref().map(|input| input.node.clone());
        let inputs = tracked.each_ref().map(|input| B::matrix(float(input.primitive.clone())));
        // The graph's nodes must stay alive, but not their values, or no kernel could work in place.
        let _alive = tracked.map(|input| input.rc);
        let saved = operation.save(&inputs);
        let output = B::tensor(operation.forward(inputs), &device).into_primitive().tensor();
        let step = BackwardStep(Box::new(move |gradient| operation.backward(saved, gradient)));
        float(Backward::<B, N>::prepare::<NoCheckpointing>(step, nodes).compute_bound().stateless(output))
    }
}

fn float<B: Backend>(primitive: B::FloatTensorPrimitive) -> Tensor<B, 2> {
    Tensor::from_primitive(TensorPrimitive::Float(primitive))
}

struct BackwardStep<const N: usize>(Box<dyn FnOnce(Matrix) -> [Matrix; N] + Send>);

impl<const N: usize> std::fmt::Debug for BackwardStep<N> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a fused operation")
    }
}

impl<B: FusedOps, const N: usize> Backward<B, N> for BackwardStep<N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = float::<B>(gradients.consume::<B>(&ops.node));
        let device = gradient.device();
        for (parent, gradient) in ops.parents.into_iter().zip(self.0(B::matrix(gradient))) {
            if let Some(parent) = parent {
                gradients.register::<B>(parent.id, B::tensor(gradient, &device).into_primitive().tensor());
            }
        }
    }
}
