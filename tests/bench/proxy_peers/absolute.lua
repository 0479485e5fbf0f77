-- Makes wrk ask a proxy for the URL given after "--".
function init(args)
  wrk.path = args[1]
end
