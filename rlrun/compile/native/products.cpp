// The matrix product. A tile of sums fills the vector registers, whichever this processor has.

#if defined(__AVX512F__)
constexpr int LANES = 16, VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, VECTORS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, VECTORS = 4;
#else
constexpr int LANES = 4, VECTORS = 2;
#endif
constexpr int WIDTH = LANES * VECTORS;
constexpr long PANEL = LANES == 16 ? 8192 : 4096;  // Values of b, which stay in the first cache,
constexpr long BAND = 384;                         // while these rows of a stay in the second.

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Places __attribute__((vector_size(4 * LANES)));
#define UNROLLED _Pragma("GCC unroll 16")

// c (+)= a b. Tables give where the rows and columns of c and a are; products.py makes them.
struct Arguments {
  float *c, *a, *b;
  const long *c_rows, *c_columns, *a_rows, *a_columns;
  long rows, columns, depth, b_down, b_across;
  long c_is_in_runs;  // Each 16 of its columns lie side by side.
  long adds;
};

struct Matrix {
  float* data;
  long down, across;  // Strides.
  float& at(long row, long column) const { return data[row * down + column * across]; }
  Matrix from(long row, long column) const { return {&at(row, column), down, across}; }
};

static long least(long a, long b) { return a < b ? a : b; }

// The first halves of two vectors, or their second halves, with their values taken in turn.
static inline Vector zip(Vector a, Vector b, int half) {
  Places places;
  UNROLLED for (int i = 0; i < LANES; i++) places[i] = (half * LANES + i) / 2 + i % 2 * LANES;
#ifdef __clang__
  Vector zipped;
  UNROLLED for (int i = 0; i < LANES; i++) zipped[i] = (i % 2 ? b : a)[places[i] % LANES];
  return zipped;
#else
  return __builtin_shuffle(a, b, places);
#endif
}

// A square whose columns are contiguous, into rows. Zipping log2(LANES) times does it.
static void transpose(Matrix to, Matrix from) {
  Vector lines[LANES], zipped[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) lines[i] = *(Vector*)(from.data + i * from.across);
  UNROLLED for (int pass = 1; pass < LANES; pass *= 2) {
    UNROLLED for (int i = 0; i < LANES; i++)
      zipped[i] = zip(lines[i / 2], lines[i / 2 + LANES / 2], i % 2);
    UNROLLED for (int i = 0; i < LANES; i++) lines[i] = zipped[i];
  }
  UNROLLED for (int i = 0; i < LANES; i++) *(Vector*)(to.data + i * to.down) = lines[i];
}

// Into contiguous rows that are a whole number of vectors long, and end in zeros.
static void pack(Matrix to, Matrix from, long rows, long columns) {
  long whole_rows = 0, whole = columns / LANES * LANES;
  if (whole < columns)
    for (long i = 0; i < rows; i++) *(Vector*)&to.at(i, whole) = Vector{};
  if (from.across == 1) {
    for (; whole_rows < rows; whole_rows++)
      for (long j = 0; j < whole; j += LANES)
        *(Vector*)&to.at(whole_rows, j) = *(Vector*)&from.at(whole_rows, j);
  } else if (from.down == 1) {
    whole_rows = rows / LANES * LANES;
    for (long j = 0; j < whole; j += LANES)
      for (long i = 0; i < whole_rows; i += LANES) transpose(to.from(i, j), from.from(i, j));
  }
  for (long i = whole < columns ? 0 : whole_rows; i < rows; i++)
    for (long j = i < whole_rows ? whole : 0; j < columns; j++) to.at(i, j) = from.at(i, j);
}

// Up to R of the rows, by V vectors of columns. The rows of b are contiguous.
// If it were inlined, too few registers would be left for the addresses of those rows.
template <int R, int V>
__attribute__((noinline)) static void tile(const Arguments& p, long first, long rows) {
  Vector sums[R][V] = {};
  const float *lefts[R], *right = p.b;
  UNROLLED for (int r = 0; r < R; r++) lefts[r] = p.a + p.a_rows[first + least(r, rows - 1)];
  for (const long *k = p.a_columns, *end = k + p.depth; k < end; k++, right += p.b_down) {
    Vector terms[V];
    UNROLLED for (int v = 0; v < V; v++) terms[v] = ((const Vector*)right)[v];
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int v = 0; v < V; v++) sums[r][v] += lefts[r][*k] * terms[v];
  }
  const bool adds = p.adds;
  if (p.c_is_in_runs && p.columns == V * LANES) {
    float* starts[V];
    UNROLLED for (int v = 0; v < V; v++) starts[v] = p.c + p.c_columns[v * LANES];
    UNROLLED for (int r = 0; r < R; r++) {
      if (r == rows) break;
      const long row = p.c_rows[first + r];
      UNROLLED for (int v = 0; v < V; v++) {
        Vector& place = *(Vector*)(starts[v] + row);
        place = adds ? place + sums[r][v] : sums[r][v];
      }
    }
    return;
  }
  float spare[R][V * LANES];
  UNROLLED for (int r = 0; r < R; r++)
    UNROLLED for (int v = 0; v < V; v++) ((Vector*)spare[r])[v] = sums[r][v];
  for (long r = 0; r < rows; r++) {
    float* row = p.c + p.c_rows[first + r];
    for (long j = 0, columns = p.columns; j < columns; j++)
      row[p.c_columns[j]] = adds ? row[p.c_columns[j]] + spare[r][j] : spare[r][j];
  }
}

template <int V = VECTORS>
static void tiles(const Arguments p, long first, long end) {
  if constexpr (V > 1)
    if (p.columns <= (V - 1) * LANES) return tiles<V - 1>(p, first, end);
  constexpr int TALL = V == VECTORS ? 6 : 8;
  for (; end - first > 4; first += TALL) tile<TALL, V>(p, first, least(TALL, end - first));
  if (end - first > 2) tile<4, V>(p, first, end - first);
  else if (end > first) tile<2, V>(p, first, end - first);
}

extern "C" void product(const Arguments& whole) {
  alignas(64) float packed[PANEL];
  const Matrix b = {whole.b, whole.b_down, whole.b_across};
  constexpr long TERMS = PANEL / WIDTH;
  for (long i = 0; i < whole.rows; i += BAND)
    for (long j = 0; j < whole.columns; j += WIDTH)
      for (long k = 0; k < whole.depth; k += TERMS) {
        Arguments p = whole;
        p.columns = least(WIDTH, whole.columns - j), p.depth = least(TERMS, whole.depth - k);
        p.c_columns += j, p.a_columns += k, p.b = &b.at(k, j), p.adds |= k > 0;
        const long rows = least(BAND, whole.rows - i);
        if (p.columns % LANES || b.across != 1 || (b.down > WIDTH && rows > 12)) {
          p.b = packed, p.b_down = (p.columns + LANES - 1) / LANES * LANES;
          pack({packed, p.b_down, 1}, b.from(k, j), p.depth, p.columns);
        }
        tiles(p, i, i + rows);
      }
}
