// The equation at one grid point, lowered from its terms. A term is a coefficient times a product
// of atoms. An atom is a factor (a field or one of its derivatives), or a call of a function on a
// sum of such products. The rates and both of their derivative products come from the same list.

const FIELDS = {{ fields }};
const TERMS = {{ terms | length }};

alias Fields = array<real, FIELDS>;
alias Factors = array<real, {{ [factors | length, 1] | max }}>;
alias Atoms = array<real, {{ [factors | length + calls | length, 1] | max }}>;
alias Coefficients = array<real, TERMS>;

// The product of a term's atoms, leaving out the one in position `without`.
#macro product(term, without=-1)
(real(1.0){% for a in term.atoms %}{% if loop.index0 != without %} * atom[{{ a }}]{% endif %}{% endfor %})
#endmacro

#if calls
#include "angles.wgsl"
#endif

// Sine, cosine and exp are only in f32.
#macro apply(function, call)
#set sum
{% for part in call.sum %}real({{ part.coefficient }}) * {{ product(part) | trim }} + {% endfor %}real()
#endset
{% if function in ["abs", "sign"] %}{{ function }}({{ sum | trim }}){% else %}real({{ function | replace("sin", "sine") | replace("cos", "cosine") }}(f32({{ sum | trim }}))){% endif %}
#endmacro

// The factors, and after them the value of each call.
fn atoms(v: Factors) -> Atoms {
#if calls
    var atom = Atoms({% for factor in factors %}v[{{ loop.index0 }}], {% endfor %}{% for call in calls %}real(), {% endfor %});
#for call in calls
    atom[{{ call.number }}] = {{ apply(call.function, call) | trim }};
#endfor
    return atom;
#else
    return v;
#endif
}

fn rates(c: Coefficients, v: Factors) -> Fields {
    let atom = atoms(v);
    var rate = Fields();
#for term in terms
    rate[{{ term.field }}] += c[{{ loop.index0 }}] * {{ product(term) | trim }};
#endfor
    return rate;
}

// How each field's rate changes with each factor, directly and through calls.
fn sensitivities(c: Coefficients, v: Factors) -> array<Atoms, FIELDS> {
    let atom = atoms(v);
    var slopes = array<Atoms, FIELDS>();
#for term in terms
#set t = loop.index0
#for a in term.atoms
    slopes[{{ term.field }}][{{ a }}] += c[{{ t }}] * {{ product(term, loop.index0) | trim }};
#endfor
#endfor
#for call in calls | reverse
#set derivative = {"sin": "cos", "cos": "-sin", "exp": "exp", "abs": "sign"}[call.function]
    let outer{{ call.number }} = {{ apply(derivative, call) | trim }};
#for field in range(fields)
#for part in call.sum
#for a in part.atoms
    slopes[{{ field }}][{{ a }}] += slopes[{{ field }}][{{ call.number }}] * outer{{ call.number }} * real({{ part.coefficient }}) * {{ product(part, loop.index0) | trim }};
#endfor
#endfor
#endfor
#endfor
    return slopes;
}

// `start`, plus the change in the rates when the factors change by dv.
fn push_factors(c: Coefficients, v: Factors, dv: Factors, start: Fields) -> Fields {
    let slopes = sensitivities(c, v);
    var change = start;
#for field, f in couplings
    change[{{ field }}] += slopes[{{ field }}][{{ f }}] * dv[{{ f }}];
#endfor
    return change;
}

// The change in the rates when the coefficients change by dc as well.
fn push_rates(c: Coefficients, v: Factors, dc: Coefficients, dv: Factors) -> Fields {
    return push_factors(c, v, dv, rates(dc, v));
}

// This invocation's part of the gradient in the coefficients.
var<private> coefficient_sums: Coefficients;

// The gradient in the factors, given the gradient in the rates.
fn pull_rates(c: Coefficients, v: Factors, gradient: Fields) -> Factors {
    let slopes = sensitivities(c, v);
    var pulled = Factors();
#for field, f in couplings
    pulled[{{ f }}] += slopes[{{ field }}][{{ f }}] * gradient[{{ field }}];
#endfor
#if coefficient_gradient
    let atom = atoms(v);
#for term in terms
    coefficient_sums[{{ loop.index0 }}] += gradient[{{ term.field }}] * {{ product(term) | trim }};
#endfor
#endif
    return pulled;
}
