// The scalars of the methods for stiff equations that have no tables. Their vectors are slots.

// Goes to the first operand, unless the spectral radius is due to be estimated: at the start, now and
// then, and after a step was rejected.
fn jump_unless_stale(before: Control) -> Control {
    var control = jumped(before, before.taken % 16u != 0u && before.error <= 1.0);
    control.inner = select(3u, 20u, control.tried == 0u);
    return control;
}

// One power iteration is done: the sums are of J v and v. Alpha scales J v to be the next v.
fn update_radius(before: Control) -> Control {
    var control = before;
    let ratio = f32(control.sums.x) / f32(control.sums.z);
    let is_usable = is_finite(ratio) && control.sums.x > 1e-30;
    control.radius = real(select(0.0, 1.2 * sqrt(ratio), is_usable));
    control.alpha = real(select(0.0, inverseSqrt(f32(control.sums.x) * {{ mean_weight }}), is_usable));
    control.sums = vec4<real>();
    control.inner--;
    return control;
}

fn repeat_inner(control: Control) -> Control {
    return jumped(control, control.inner > 0u);
}

// The operand is how far the method is stable along the negative real axis.
fn limit_proposal(before: Control) -> Control {
    var control = before;
    control.proposal = min(control.proposal, f32(tables[operand(control, 0u)]) / max(f32(control.radius), 1e-20));
    return control;
}

// Takes the first variant that is stable for this step. The operands are how far each is.
fn choose_variant(before: Control) -> Control {
    var control = before;
    let reach = f32(control.h * control.radius);
    control.variant = 0u;
    while control.variant + 1u < operand_count(control) && f32(operand(control, control.variant)) < reach {
        control.variant++;
    }
    return control;
}

fn start_newton(before: Control) -> Control {
    var control = before;
    control.outer = 6u;
    return control;
}

// The sums are of the residual and the state. Goes to the first operand if that is small already.
fn start_krylov(before: Control) -> Control {
    var control = before;
    let tolerances = real(params.atol * params.atol / {{ mean_weight }}) + real(params.rtol * params.rtol) * control.sums.z;
    control.rho = control.sums.x;
    control.goal = max(1e-4 * tolerances, 1e-8 * control.rho);
    control.inner = 400u;
    control.sums = vec4<real>();
    return jumped(control, control.rho <= control.goal);
}

fn update_alpha(before: Control) -> Control {
    var control = before;
    control.alpha = control.rho / control.sums.y;
    control.sums = vec4<real>();
    return control;
}

fn update_omega(before: Control) -> Control {
    var control = before;
    // The half step alone may have solved the system.
    control.omega = select(real(), control.sums.y / control.sums.x, control.sums.x > 0.0);
    control.sums = vec4<real>();
    return control;
}

// A step that cannot be solved is judged to have an error that cuts it to a quarter or so.
fn given_up(before: Control, condition: bool) -> Control {
    var control = before;
    if condition {
        control.error = select(1e6, 1e30, params.fixed_steps > 0u);
        control.next = operand(control, 1u);
    }
    return control;
}

// Goes to the first operand when the system is solved, and to the second if it cannot be.
fn update_beta(before: Control) -> Control {
    var control = before;
    let squares = control.sums.x;
    control.beta = control.sums.y / control.rho * (control.alpha / control.omega);
    control.rho = control.sums.y;
    control.sums = vec4<real>();
    control.inner--;
    return given_up(jumped(control, squares <= control.goal), !is_finite(f32(squares)) || control.inner == 0u);
}

// The error is that of Newton's correction. Goes to the first operand for another.
fn end_newton(before: Control) -> Control {
    var control = before;
    let is_solved = control.error < 0.04;
    control.error = 0.0;
    control.outer--;
    return given_up(jumped(control, !is_solved), !is_solved && control.outer == 0u);
}
