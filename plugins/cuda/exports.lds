{
  global: WeftGetDevicePlugin;
  local: *;
};
