//! Reverse-mode differentiation, defined by running.
//!
//! Only operations downstream of a watched tensor are recorded, so only the gradients asked for
//! are computed. Tensors refer to their tape weakly: once it unwinds they are constants again,
//! which lets gradient rules use ordinary operations.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use super::{DType, Tensor};

/// From the gradient of an operation's result, and which inputs need one, to their gradients.
type Rule = Box<dyn FnOnce(Tensor, &[bool]) -> Vec<Option<Tensor>>>;

struct Node {
    shape: Vec<usize>,
    dtype: DType,
    /// The node of each input that is being differentiated.
    inputs: Vec<Option<usize>>,
    /// Watched tensors have none.
    rule: Option<Rule>,
}

/// A tensor's place on a tape.
#[derive(Clone)]
pub(super) struct Trace {
    tape: Weak<RefCell<Vec<Node>>>,
    node: usize,
}

/// Records operations so that they can be differentiated.
///
/// ```
/// use fieldwright::{Gpu, Tape, Tensor};
///
/// let gpu = Gpu::new()?;
/// let tape = Tape::new();
/// let x = tape.watch(&Tensor::new(&gpu, &[3], &[1.0, 2.0, 3.0]));
/// let gradient = tape.gradient(&x.square().sum(), &x);
/// assert_eq!(gradient.read()?, [2.0, 4.0, 6.0]);
/// # anyhow::Ok(())
/// ```
#[derive(Default)]
pub struct Tape(Rc<RefCell<Vec<Node>>>);

impl Tape {
    /// An empty tape.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same values, as a variable that gradients can be taken in.
    pub fn watch(&self, tensor: &Tensor) -> Tensor {
        self.append(tensor.clone(), Vec::new(), None)
    }

    /// [`watch`](Self::watch) for several tensors.
    pub fn watch_all(&self, tensors: &[Tensor]) -> Vec<Tensor> {
        tensors.iter().map(|tensor| self.watch(tensor)).collect()
    }

    fn append(&self, tensor: Tensor, inputs: Vec<Option<usize>>, rule: Option<Rule>) -> Tensor {
        let mut nodes = self.0.borrow_mut();
        let trace = Trace { tape: Rc::downgrade(&self.0), node: nodes.len() };
        nodes.push(Node { shape: tensor.shape.clone(), dtype: tensor.dtype, inputs, rule });
        Tensor { trace: Some(trace), ..tensor }
    }

    fn node_of(&self, tensor: &Tensor) -> Option<usize> {
        let trace = tensor.trace.as_ref()?;
        (trace.tape.as_ptr() == Rc::as_ptr(&self.0)).then_some(trace.node)
    }

    /// The gradient of the sum of `loss` in one watched tensor.
    pub fn gradient(self, loss: &Tensor, watched: &Tensor) -> Tensor {
        self.gradients(loss, std::slice::from_ref(watched)).remove(0)
    }

    /// The gradient of the sum of `loss` in each watched tensor.
    pub fn gradients(self, loss: &Tensor, watched: &[Tensor]) -> Vec<Tensor> {
        self.pull_back(loss, loss.full_as(loss.shape(), 1.0), watched)
    }

    /// The vector-Jacobian product of `output` with `cotangent`, in each watched tensor.
    pub fn pull_back(self, output: &Tensor, cotangent: Tensor, watched: &[Tensor]) -> Vec<Tensor> {
        assert_eq!(output.shape, cotangent.shape, "an output and its cotangent differ in shape");
        let wanted: Vec<usize> = watched
            .iter()
            .map(|tensor| self.node_of(tensor).expect("the tensor is not watched by this tape"))
            .collect();
        let mut gradients: Vec<Option<Tensor>> = vec![None; self.0.borrow().len()];
        if let Some(node) = self.node_of(output) {
            gradients[node] = Some(cotangent);
        }
        let mut nodes = self.0.take();
        drop(self);

        // Popping a node frees the activations that its rule kept.
        while let Some(Node { shape, dtype, inputs, rule }) = nodes.pop() {
            let Some(rule) = rule else { continue };
            let Some(gradient) = gradients[nodes.len()].take() else { continue };
            assert_eq!(gradient.dtype, dtype, "a result and its gradient differ in type");
            let needed: Vec<bool> = inputs.iter().map(Option::is_some).collect();
            for pair in inputs.into_iter().zip(rule(gradient.reshape(&shape), &needed)) {
                let (Some(input), Some(part)) = pair else { continue };
                // A reshape is not a node, so shapes are restored here.
                let part = part.reshape(&nodes[input].shape);
                gradients[input] = Some(match gradients[input].take() {
                    Some(sum) => sum + part,
                    None => part,
                });
            }
        }
        let finish = |(node, tensor): (usize, &Tensor)| match &gradients[node] {
            Some(gradient) => gradient.reshape(tensor.shape()),
            None => tensor.full_as(tensor.shape(), 0.0),
        };
        wanted.into_iter().zip(watched).map(finish).collect()
    }
}

impl Tensor {
    fn tape(&self) -> Option<Tape> {
        self.trace.as_ref()?.tape.upgrade().map(Tape)
    }

    /// Whether a live tape differentiates through this tensor.
    pub fn is_traced(&self) -> bool {
        self.tape().is_some()
    }

    /// Makes `self` the result of an operation on `inputs`, if any of them is traced. `rule` gets
    /// the result's gradient and a flag per input, and returns the gradient of each flagged one.
    pub fn with_gradient(
        self,
        inputs: &[Option<&Tensor>],
        rule: impl FnOnce(Tensor, &[bool]) -> Vec<Option<Tensor>> + 'static,
    ) -> Tensor {
        let Some(tape) = inputs.iter().flatten().find_map(|input| input.tape()) else {
            return self;
        };
        let nodes = inputs.iter().map(|&input| {
            let traced = input.filter(|input| input.is_traced())?;
            Some(tape.node_of(traced).expect("an operation's inputs are on different tapes"))
        });
        tape.append(self, nodes.collect(), Some(Box::new(rule)))
    }

    /// [`with_gradient`](Self::with_gradient) for an operation with one input.
    pub fn with_unary_gradient(
        self,
        input: &Tensor,
        rule: impl FnOnce(Tensor) -> Tensor + 'static,
    ) -> Tensor {
        self.with_gradient(&[Some(input)], |gradient, _| vec![Some(rule(gradient))])
    }
}

/// Runs `function` without keeping its activations, and again when the tape unwinds. Everything
/// that needs a gradient, weights included, must reach it through `inputs`.
pub fn checkpoint(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Tensor + 'static) -> Tensor {
    let constants: Vec<Tensor> = inputs.iter().map(Tensor::detach).collect();
    let output = function(&constants);
    output.with_gradient(&Vec::from_iter(inputs.iter().map(Some)), move |gradient, needed| {
        let tape = Tape::new();
        let mut arguments = constants;
        let mut watched = Vec::new();
        for (argument, _) in arguments.iter_mut().zip(needed).filter(|(_, needed)| **needed) {
            *argument = tape.watch(argument);
            watched.push(argument.clone());
        }
        let mut parts = tape.pull_back(&function(&arguments), gradient, &watched).into_iter();
        needed.iter().map(|&needed| if needed { parts.next() } else { None }).collect()
    })
}
