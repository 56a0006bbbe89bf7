/* Exports namespace weft alone. The library then keeps its own instances of the standard library's
   templates, which another compiler may have written differently in the program. */
{
  global:
    _ZN4weft*;
    _ZN[KRO]4weft*;
    _ZNK[RO]4weft*;
    _ZT[HISVW]N4weft*; /* Thread-local variables, type information and virtual tables. */
    _ZZN4weft*; /* Static variables of inline functions. */
    _ZZNK4weft*;
    _ZGVN4weft*; /* The guards of those, and of inline variables. */
    _ZGVZN4weft*;
    _ZGVZNK4weft*;
  local: *;
};
