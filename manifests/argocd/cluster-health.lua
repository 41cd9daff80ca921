-- Argo CD's health of a Cluster API Cluster. It replaces the built-in check, so it covers Clusters without a gate too.
-- Argo CD opens no string library by default, so none is used.

local status = obj.status or {}
local gate = (obj.metadata.labels or {})["hostgate.dev/gate"]

local function find(kind)
  -- v1beta1 has two lists, and hostgate's conditions are in the newer one.
  for _, conditions in ipairs({ (status.v1beta2 or {}).conditions or {}, status.conditions or {} }) do
    for _, condition in ipairs(conditions) do
      if condition.type == kind then
        return condition
      end
    end
  end
end

local function show(health, condition)
  return { status = health, message = (condition.reason or condition.type) .. ": " .. (condition.message or "") }
end

if gate == "waiting" then
  local ready = find("HostsReady")
  if ready == nil then
    return { status = "Progressing", message = "Waiting for its hosts" }
  end
  local is_trouble = ready.reason == "WaitTimedOut" or ready.reason == "ReleaseFailed"
  return show(is_trouble and "Degraded" or "Progressing", ready)
end

if (obj.spec or {}).paused then
  return { status = "Suspended", message = "The Cluster is paused, and not by hostgate" }
end

local hosts = gate == "released" and find("HostsHealthy") or nil
if hosts ~= nil and (hosts.observedGeneration or 0) < (obj.metadata.generation or 0) then
  return { status = "Progressing", message = "hostgate has yet to look at this change" }
end
if hosts ~= nil and hosts.status ~= "True" then
  local is_under_way = hosts.reason == "PlanPending" or hosts.reason == "Upgrading"
  return show(is_under_way and "Progressing" or "Degraded", hosts)
end

if status.phase == "Failed" then
  return { status = "Degraded", message = status.failureMessage or "Cluster API says that it has failed" }
end

-- Hosts that run plans are the whole cluster, so Cluster API has no control plane to judge.
local spec = obj.spec or {}
if hosts ~= nil and spec.controlPlaneRef == nil and spec.topology == nil then
  return show("Healthy", hosts)
end

local available = find("Available") or find("Ready")
if available == nil then
  return { status = "Progressing", message = "Waiting for Cluster API" }
end
if available.status == "True" then
  return { status = "Healthy", message = "The cluster is available" }
end
return show(available.severity == "Error" and "Degraded" or "Progressing", available)
