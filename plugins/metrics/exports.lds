{
  global: WeftStartExporter*;
  local: *;
};
