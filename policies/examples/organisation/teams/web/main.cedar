// An open principal or resource means this team's tasks, and no others.
@id("developers-run")
permit (
  principal in Group::"web",
  action == Action::"run",
  resource
);

@id("packages")
permit (
  principal == Task::"web/build",
  action == Action::"install",
  resource in Registry::"npm"
);

@id("preview-host")
@approval("web-leads")
permit (
  principal == Task::"web/preview",
  action == Action::"request",
  resource == Host::"preview.web.example.com"
)
when { context.method == "PUT" };

@id("preview-token")
permit (
  principal == Task::"web/preview",
  action == Action::"useSecret",
  resource == Secret::"PREVIEW_TOKEN"
)
when { context.host == Host::"preview.web.example.com" };
