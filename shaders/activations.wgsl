// Activations and their slopes, for a `Value` that is an f32 or a vector of them.

// The clamp keeps exp finite, since not every device divides by infinity correctly.
fn sigmoid(x: Value) -> Value {
    return 1.0 / (1.0 + exp(min(-x, Value(80.0))));
}

fn silu(x: Value) -> Value {
    return x * sigmoid(x);
}

fn silu_slope(x: Value) -> Value {
    let s = sigmoid(x);
    return s * (1.0 + x * (1.0 - s));
}

// GELU's tanh form, written as a sigmoid because tanh overflows on Metal.
const GELU_LINEAR = 1.5957691216;
const GELU_CUBIC = 0.0713548163;

fn gelu(x: Value) -> Value {
    return x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

fn gelu_slope(x: Value) -> Value {
    let s = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
    return s + x * s * (1.0 - s) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x);
}
