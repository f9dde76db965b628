//! The parameters that a backward pass gives gradients for, each with its offset among the adapter's values.

use burn_autodiff::Autodiff;
use burn_tensor::backend::{AutodiffBackend, Backend};
use burn_tensor::{DType, Tensor};

use super::{cast, into_values};
use crate::adapter::full::ParamLayout;
use crate::kernel::rows;

pub(super) struct TrackedParams<'a, B: Backend> {
    /// The layout is `None` if the base weights are frozen.
    layout: Option<&'a ParamLayout>,
    tracked: Vec<(usize, Tensor<Autodiff<B>, 2>)>,
}

impl<'a, B: Backend> TrackedParams<'a, B> {
    pub fn new(layout: Option<&'a ParamLayout>) -> Self {
        Self { layout, tracked: Vec::new() }
    }

    pub fn trains_base_weights(&self) -> bool {
        self.layout.is_some()
    }

    pub fn track(&mut self, offset: usize, tensor: &Tensor<B, 2>) -> Tensor<Autodiff<B>, 2> {
        let leaf = Tensor::from_inner(tensor.clone()).require_grad();
        self.tracked.push((offset, leaf.clone()));
        leaf
    }

    /// Moves the base model's tensor `{module}.{part}` to autodiff, and tracks it unless it is frozen.
    pub fn base_weight(&mut self, module: &str, part: &str, tensor: &Tensor<B, 2>) -> Tensor<Autodiff<B>, 2> {
        match self.layout {
            Some(layout) => self.track(layout.offset(&format!("{module}.{part}")), tensor),
            None => Tensor::from_inner(tensor.clone()),
        }
    }

    pub fn accumulate(self, gradient: &mut [f32], grads: &mut <Autodiff<B> as AutodiffBackend>::Gradients) {
        let column = |(_, leaf): &(usize, Tensor<Autodiff<B>, 2>)| {
            cast(leaf.grad_remove(grads).expect("every leaf is used"), DType::F32).reshape([-1, 1])
        };
        if self.tracked.is_empty() {
            return;
        }
        // All are read in one piece, since each read waits for the device.
        let all = into_values(Tensor::cat(self.tracked.iter().map(column).collect(), 0));
        let mut rest = all.as_slice();
        for (offset, leaf) in &self.tracked {
            let own = rest.split_off(..leaf.shape().num_elements()).unwrap_or_default();
            rows::add(&mut gradient[*offset..], own);
        }
    }
}
