// A chat product's code interpreter: any script, small limits, no network.
@id("the-chat-service-runs-scripts")
permit (
  principal == Caller::"chat",
  action == Action::"run",
  resource == Task::"interpreter"
);

@id("system-programs")
permit (
  principal,
  action in [Action::"read", Action::"execute"],
  resource
)
when
{
  resource in [Path::"/usr",
   Path::"/bin",
   Path::"/lib",
   Path::"/lib64",
   Path::"/etc/alternatives"]
};

@id("plots-need-fonts")
permit (
  principal,
  action == Action::"read",
  resource
)
when { resource in [Path::"/etc/fonts", Path::"/etc/matplotlibrc"] };

// Interactive charts hold script. Other findings stay withheld.
@id("charts-are-delivered")
permit (
  principal,
  action == Action::"release",
  resource == Finding::"script"
)
when { context.path like "charts/*.html" };

// A patch may edit a page that has scripts, if it adds and alters none.
@id("edits-keep-a-pages-scripts")
permit (
  principal,
  action == Action::"release",
  resource == Finding::"script"
)
unless { context.introduced };
