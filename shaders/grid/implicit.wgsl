// A step of a diagonally implicit method whose first stage is explicit and whose last is the result.
//
// Each stage solves z = known + g f(z), with g the step times the diagonal, by Newton's method. The
// linear systems (1 - g f') x = r go to BiCGStab, which needs only the products that the tangents
// already provide, so no matrix is formed and any equation works.

const LAST_SLOPE = K + STAGES - 1u;
const KNOWN = K + STAGES;
const X = KNOWN + 1u;
const R = X + 1u;
const SHADOW = R + 1u;
const P = SHADOW + 1u;
const V = P + 1u;
const T = V + 1u;

// Each of these bounds a step's work. One that needs more is tried again, smaller.
const NEWTON_ITERATIONS = 6;
const KRYLOV_ITERATIONS = {{ krylov_iterations }};

// out = (1 - g f') x. Returns its inner products with `other` and with itself.
fn apply(c: Coefficients, g: real, out: u32, x: u32, other: u32) -> vec2<real> {
    storageBarrier();
    #call for_each("cell", "CELLS")
        let place = place_of(cell);
        store_rates(out, cell, push_factors(c, factors_at(STAGE, place), factors_at(x, place), Fields()));
    #endcall
    storageBarrier();
    var sums = vec2<real>();
    #call for_each("at", "VALUES")
        let value = fetch(x, at) - g * fetch(out, at);
        store(out, at, value);
        sums += value * vec2(fetch(other, at), value);
    #endcall
    return vec2(team_total(lane, sums.x), team_total(lane, sums.y));
}

// Leaves Newton's correction to STAGE in X, and says whether it was found.
fn correction(c: Coefficients, g: real, iterations_left: ptr<function, i32>) -> bool {
    slope(c, R, STAGE);
    var sums = vec2<real>();
    #call for_each("at", "VALUES")
        let residual = fetch(KNOWN, at) - fetch(STAGE, at) + g * fetch(R, at);
        store(X, at, 0.0);
        store(R, at, residual);
        store(SHADOW, at, residual);
        store(P, at, residual);
        let tolerance = real(params.atol) + real(params.rtol) * abs(fetch(STAGE, at));
        sums += vec2(residual * residual, tolerance * tolerance);
    #endcall
    var squares = team_total(lane, sums.x);
    var rho = squares;
    let goal = max(1e-4 * team_total(lane, sums.y), 1e-8 * squares);

    while is_finite(f32(squares)) && squares > goal && *iterations_left > 0 {
        *iterations_left -= 1;
        let alpha = rho / apply(c, g, V, P, SHADOW).x;
        #call for_each("at", "VALUES")
            store(R, at, fetch(R, at) - alpha * fetch(V, at));
        #endcall
        let products = apply(c, g, T, R, R);
        // The half step alone may have solved the system.
        let omega = select(real(), products.x / products.y, products.y > 0.0);
        sums = vec2<real>();
        #call for_each("at", "VALUES")
            store(X, at, fetch(X, at) + alpha * fetch(P, at) + omega * fetch(R, at));
            let residual = fetch(R, at) - omega * fetch(T, at);
            store(R, at, residual);
            sums += residual * vec2(residual, fetch(SHADOW, at));
        #endcall
        squares = team_total(lane, sums.x);
        let next_rho = team_total(lane, sums.y);
        let beta = next_rho / rho * (alpha / omega);
        rho = next_rho;
        #call for_each("at", "VALUES")
            store(P, at, fetch(R, at) + beta * (fetch(P, at) - omega * fetch(V, at)));
        #endcall
    }
    return is_finite(f32(squares)) && squares <= goal;
}

// Leaves the new state in STAGE, and says whether there is one.
fn take_step(c: Coefficients, h: real) -> bool {
    let g = {{ tableau.diagonal }} * h;
    var iterations_left = KRYLOV_ITERATIONS;
    // Each stage starts from the one before, since a slope is a poor guide when stiff.
    copy(STAGE, Y);
    var solved = true;
    // FXC spends seconds unrolling loops whose counts it knows.
    for (var stage = 1u + unknown_zero(); stage < STAGES && solved; stage++) {
        combine_stage(KNOWN, Y, h, stage, K);
        solved = false;
        for (var iteration = unknown_zero(); iteration < NEWTON_ITERATIONS && !solved; iteration++) {
            if !correction(c, g, &iterations_left) {
                break;
            }
            // Taking the slope from the solution keeps its error from being multiplied by f'.
            #call for_each("at", "VALUES")
                let z = fetch(STAGE, at) + fetch(X, at);
                store(STAGE, at, z);
                store(K + stage, at, (z - fetch(KNOWN, at)) / g);
            #endcall
            let size = scaled_norm(X, STAGE, STAGE);
            solved = is_finite(size) && size < 0.2;
        }
    }
    return solved;
}
