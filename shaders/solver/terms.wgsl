// The equation at one grid point, lowered from its terms. A term is a coefficient times a product
// of factors, and a factor is a field or one of its derivatives. The rates and both of their
// derivative products come from the same list.

const FIELDS = {{ fields }};
const TERMS = {{ terms | length }};

alias Fields = array<real, FIELDS>;
alias Factors = array<real, {{ [factors | length, 1] | max }}>;
alias Coefficients = array<real, TERMS>;

// The product of a term's factors, leaving out the one in position `without`.
#macro product(term, without=-1)
(real(1.0){% for f in term.factors %}{% if loop.index0 != without %} * v[{{ f }}]{% endif %}{% endfor %})
#endmacro

fn rates(c: Coefficients, v: Factors) -> Fields {
    var rate = Fields();
#for term in terms
    rate[{{ term.field }}] += c[{{ loop.index0 }}] * {{ product(term) | trim }};
#endfor
    return rate;
}

// How each field's rate changes with each factor.
fn sensitivities(c: Coefficients, v: Factors) -> array<Factors, FIELDS> {
    var slopes = array<Factors, FIELDS>();
#for term in terms
#set t = loop.index0
#for f in term.factors
    slopes[{{ term.field }}][{{ f }}] += c[{{ t }}] * {{ product(term, loop.index0) | trim }};
#endfor
#endfor
    return slopes;
}

// The change in the rates when the coefficients change by dc and the factors by dv.
fn push_rates(c: Coefficients, v: Factors, dc: Coefficients, dv: Factors) -> Fields {
    let slopes = sensitivities(c, v);
    var change = rates(dc, v);
#for field, f in couplings
    change[{{ field }}] += slopes[{{ field }}][{{ f }}] * dv[{{ f }}];
#endfor
    return change;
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
#for term in terms
    coefficient_sums[{{ loop.index0 }}] += gradient[{{ term.field }}] * {{ product(term) | trim }};
#endfor
#endif
    return pulled;
}
