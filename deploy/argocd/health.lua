-- Argo CD's health check for MachineConfigPools and their sources.

---@class Condition
---@field type string
---@field status string
---@field reason string?
---@field message string?

---@class Health
---@field status "Healthy"|"Progressing"|"Suspended"|"Degraded"
---@field message string?

---@type {observedGeneration: integer?, conditions: Condition[]?}
local status = obj.status or {}

---@param kind string
---@return Condition?
local function holding(kind)
  for _, condition in ipairs(status.conditions or {}) do
    if condition.type == kind and condition.status == "True" then
      return condition
    end
  end
  return nil
end

---@return Health
local function health()
  if status.observedGeneration ~= obj.metadata.generation then
    return { status = "Progressing", message = "the agent has not yet seen the latest change" }
  end
  local stalled, reconciling = holding("Stalled"), holding("Reconciling")
  if stalled then
    return { status = "Degraded", message = stalled.message }
  elseif reconciling and reconciling.reason == "Paused" then
    return { status = "Suspended", message = reconciling.message }
  elseif holding("Ready") then
    return { status = "Healthy", message = "rolled out" }
  end
  return { status = "Progressing", message = reconciling and reconciling.message }
end

return health()
