#pragma OPENCL FP_CONTRACT OFF

__kernel __attribute__((work_group_size_hint(16,4,1))) void _occa_constant_0(const int n, __global int *out) {
  const int g = get_group_id(0);
  const int x = get_local_id(0);
  const int y = get_local_id(1);
  out[y * 16 + x] = 1 + y * 16 + x;
}

__kernel __attribute__((work_group_size_hint(64,2,1))) void _occa_resident_0(const int n, __global int *out) {
  const int g = get_group_id(0);
  const int x = get_local_id(0);
  const int y = get_local_id(1);
  out[y * 64 + x] = 1 + y * 64 + x;
}

__kernel __attribute__((work_group_size_hint(32,3,1))) void _occa_declared_0(const int n, __global int *out) {
  const int g = get_group_id(0);
  const int x = get_local_id(0);
  const int y = get_local_id(1);
  out[y * n + x] = 1 + y * n + x;
}

__kernel __attribute__((work_group_size_hint(24,2,1))) void _occa_proved_0(const int n, __global int *out) {
  const int g = get_group_id(0);
  const int x = get_local_id(0);
  const int y = get_local_id(1);
  out[y * min(n, 24) + x] = 1 + y * min(n, 24) + x;
}

__kernel void _occa_unknown_0(const int n, __global int *out) {
  const int g = get_group_id(0);
  const int x = get_local_id(0);
  const int y = get_local_id(1);
  out[y * n + x] = 1 + y * n + x;
}

__kernel void _occa_empty_0(const int n, __global int *out) {
  const int g = get_group_id(0);
  const int x = get_local_id(0);
  const int y = get_local_id(1);
  out[y * 0 + x] = 1 + y * 0 + x;
}
