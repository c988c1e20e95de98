// What formulas call. The float versions have no branches or calls, so that loops vectorize.

#define INLINE static inline __attribute__((always_inline))

template <class T> INLINE T sum_of(T a, T b) { return a + b; }
template <class T> INLINE T max_of(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> INLINE T min_of(T a, T b) { return (a < b) | (a != a) ? a : b; }
template <class T> INLINE T abs_of(T a) { return a < 0 ? -a : a; }
INLINE float abs_of(float a) { return __builtin_fabsf(a); }
INLINE double abs_of(double a) { return __builtin_fabs(a); }

template <class T> constexpr T sum_start = 0;
template <class T> constexpr T min_start = (T)__builtin_inf();
template <> inline constexpr long min_start<long> = __LONG_MAX__;
template <> inline constexpr int min_start<int> = __INT_MAX__;
template <> inline constexpr unsigned char min_start<unsigned char> = 255;
template <class T> constexpr T max_start = -min_start<T> - 1;

// From the nearer end, so that weights of 0 and 1 are exact.
template <class T> INLINE T lerp_of(T start, T end, T weight) {
  const bool is_near = abs_of(weight) < T(0.5);
  return (is_near ? start : end) + (is_near ? weight : weight - 1) * (end - start);
}

// With the divisor's sign, as in Python.
template <class T> INLINE T remainder_of(T a, T b) {
  const T rest = a % b;
  return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

template <class T> INLINE T huber_of(T error, T delta) {
  return abs_of(error) < delta ? error * error / 2 : delta * (abs_of(error) - delta / 2);
}

INLINE double sqrt_of(double x) { return __builtin_sqrt(x); }
INLINE double exp_of(double x) { return __builtin_exp(x); }
INLINE double expm1_of(double x) { return __builtin_expm1(x); }
INLINE double log_of(double x) { return __builtin_log(x); }
INLINE double log1p_of(double x) { return __builtin_log1p(x); }
INLINE double tanh_of(double x) { return __builtin_tanh(x); }
INLINE float sqrt_of(float x) { return __builtin_sqrtf(x); }

INLINE int bits_of(float x) { union { float f; int i; } both = {x}; return both.i; }
INLINE float from_bits(int x) { union { int i; float f; } both = {x}; return both.f; }
INLINE float power_of_two(int n) { return from_bits((n + 127) << 23); }

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr float LN2_HIGH = 45426.0f / 65536, LN2_LOW = 0.6931471805599453 - LN2_HIGH;

// With x = n ln 2 + r and |r| ≤ ln 2 / 2, this gives e^r - 1 by Taylor's series, and sets n.
INLINE float reduced_expm1(float x, int& n) {
  constexpr float ROUNDER = 3 << 22;  // Floats of this size are whole numbers.
  const float shifted = x * 1.4426950408889634f + ROUNDER, whole = shifted - ROUNDER;
  const float r = x - whole * LN2_HIGH - whole * LN2_LOW;
  n = bits_of(shifted) - bits_of(ROUNDER);
  const float high = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  return r + r * r * (1.f / 2 + r * (1.f / 6 + r * high));
}

INLINE float within(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

INLINE float exp_of(float x) {
  int n;
  const float rest = reduced_expm1(within(x, -104, 89), n);
  return (rest + 1) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));  // 2^n may not fit.
}

// For |x| < 88.
INLINE float moderate_expm1(float x) {
  int n;
  const float rest = reduced_expm1(x, n), scale = power_of_two(n);
  return scale * rest + (scale - 1);
}

INLINE float expm1_of(float x) { return x > 80 ? exp_of(x) : moderate_expm1(within(x, -80, 80)); }

// A quotient of polynomials, fitted for the least relative error up to 9. Beyond, it exceeds 1.
INLINE float tanh_of(float x) {
  x = within(x, -10, 10);
  const float t = x * x;
  const float top = 0.133839803f + t * (3.49899615e-3f + t * (2.06612638e-5f + t * 1.34198236e-8f));
  const float low = 0.467173018f + t * (2.58902067e-2f + t * (3.2910385e-4f + t * 7.80473009e-7f));
  return within(x * (1 + t * top) / (1 + t * low), -1, 1);
}

// With x = 2^n m and m within a factor √2 of 1, ln m = 2 artanh((m - 1) / (m + 1)).
INLINE float log_of(float x) {
  const bool is_subnormal = x < __FLT_MIN__;
  const int bits = bits_of(is_subnormal ? x * (1 << 24) : x);
  const int n = (bits - bits_of(0.70710678f)) >> 23;
  const float m = from_bits(bits - (n << 23)), s = (m - 1) / (m + 1), t = s * s;
  const float series = 2 * s + s * t * (2.f / 3 + t * (2.f / 5 + t * (2.f / 7 + t * (2.f / 9))));
  const float whole = n - (is_subnormal ? 24 : 0);
  const float special = x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
  return (x > 0) & (x <= __FLT_MAX__) ? whole * LN2_HIGH + (whole * LN2_LOW + series) : special;
}

// The second term puts back what rounding took from the sum.
INLINE float log1p_of(float x) {
  const float sum = 1 + x;
  return log_of(sum) + ((sum > 0) & (sum < 1e7f) ? (x - (sum - 1)) / sum : 0);
}

template <class T> INLINE T normal_pdf_of(T x) { return T(0.3989422804014327) * exp_of(-x * x / 2); }
INLINE double normal_cdf_of(double x) { return __builtin_erfc(-x * 0.7071067811865476) / 2; }

// Within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
INLINE float normal_cdf_of(float x) {
  const float t = 1 / (1 + 0.2316419f * abs_of(x));
  const float high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
  const float tail = normal_pdf_of(x) * t * (0.319381530f + t * (-0.356563782f + t * high));
  return x < 0 ? tail : 1 - tail;
}
