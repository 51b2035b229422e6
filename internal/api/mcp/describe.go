package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/egress"
)

const executeTool = "execute_code"

const (
	executeText = `Run Python in an isolated sandbox. Use it for calculations, data analysis, charts, and to try code out.
You get back what the code printed, the value of its last expression, any traceback, and each open matplotlib figure as an image. ` +
		`Long output is cut in the middle: print summaries, or write to a file and page through it with read_file.`
	noNetworkText = `The code has no network, so nothing can be installed or downloaded.`
	sessionText   = `Variables, imports and files are kept between calls, as in a notebook. ` +
		`Other conversations may use the default sandbox too, so begin yours with new_sandbox=true, and then always pass the sandbox_id that the reply names. ` +
		`With fresh=true the code runs as a script in a new sandbox that no earlier call has touched.`
	oneShotText = `Each call starts in a new, empty sandbox and keeps nothing. ` +
		`To keep variables or files, call create_sandbox once and pass its sandbox_id.`
	workspaceText = `The working directory has a copy of the user's shared folder, without hidden files; use relative paths. ` +
		`Files that the code makes or changes there are saved to that folder.`

	runCommandText = `Run a bash command in an isolated sandbox, such as a build, tests or a server. You get back its output and exit code. ` +
		`Each command has a new shell and an empty stdin. Long output is cut in the middle. ` +
		`With background=true it runs on while you use other tools, and later commands can reach its ports on localhost.`
	readCommandText  = `Get a background command's output, and whether it has ended.`
	stopCommandText  = `Stop a background command, and get the rest of its output.`
	listCommandsText = `List the commands that are running in a sandbox.`

	createText = `Make a sandbox that keeps variables and files between calls. Pass its sandbox_id to the other tools. ` +
		`It ends by itself at expires_at.`
	listSandboxesText  = `List your sandboxes and snapshots, with what each keeps and when it ends.`
	deleteSandboxText  = `End a sandbox. Its variables and files are lost.`
	pauseText          = `Pause a sandbox, with its threads and processes, and save its variables. The next execute_code wakes it.`
	forkText           = `Copy a sandbox's variables and files into a new sandbox, to try something without changing the first.`
	snapshotText       = `Keep a sandbox's variables and files as they are now. To go back to them, pass the snapshot_id to create_sandbox.`
	deleteSnapshotText = `Delete a snapshot. Sandboxes that were made from it go on.`
	listFilesText      = `List the files in a sandbox's working directory and below it, with their sizes.`
	readFileText       = `Read a file from a sandbox's working directory: a page of a text file, or a PNG, JPEG, GIF or WebP image. ` +
		`Inspect other kinds with execute_code.`
	writeFileText  = `Write a file in a sandbox's working directory, making its folders and replacing any file of that name.`
	deleteFileText = `Delete a file from a sandbox's working directory.`
)

const npmBudget = 120

// packageBudget keeps the description within the 2 KB that some clients show.
const packageBudget = 900

// wellKnown are listed first, so that they survive the budget.
const wellKnown = " numpy pandas matplotlib scipy scikit-learn sympy seaborn plotly pillow openpyxl xlsxwriter xlrd polars pyarrow duckdb" +
	" statsmodels networkx torch tensorflow jax opencv-python geopandas ortools python-docx python-pptx reportlab pypdf pypdf2 fpdf" +
	" lxml beautifulsoup4 pyyaml jinja2 tabulate pytest "

func (t *tools) whichSandbox() string {
	if t.sessions == nil {
		return " sandbox_id is required."
	}
	return " Without a sandbox_id it is the one that execute_code uses."
}

func (t *tools) describeRunCommand() string {
	switch {
	case t.sessions == nil:
		return runCommandText + "\n" + oneShotText
	case t.options.Workspace != "":
		return runCommandText + t.whichSandbox() + "\n" + workspaceText
	}
	return runCommandText + t.whichSandbox()
}

// describing fills in execute_code's description when it is asked for, so that
// the packages are today's and a call does not pay for listing them.
func (t *tools) describing(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, req)
		list, ok := result.(*sdk.ListToolsResult)
		if err != nil || !ok {
			return result, err
		}
		environment, err := t.environment(t.scope(ctx))
		if err != nil {
			return nil, err
		}
		var described []*sdk.Tool
		for _, tool := range list.Tools {
			if tool.Name != executeTool {
				described = append(described, tool)
				continue
			}
			main := *tool
			main.Description = t.describeExecute(environment)
			described = slices.Insert(described, 0, &main)
		}
		list.Tools = described
		return list, nil
	}
}

func (t *tools) environment(ctx context.Context) (client.Environment, error) {
	all, err := t.service.Environments(ctx)
	if err != nil {
		return client.Environment{}, err
	}
	name := cmp.Or(t.options.Environment, "default")
	for _, environment := range all {
		if environment.Name == name {
			return environment, nil
		}
	}
	return client.Environment{}, fmt.Errorf("there is no environment named %q", name)
}

func (t *tools) describeExecute(environment client.Environment) string {
	parts := []string{executeText, oneShotText, describeNetwork(t.options.Network.Allow)}
	if t.sessions != nil {
		parts[1] = sessionText
	}
	if t.options.Workspace != "" {
		parts = append(parts, workspaceText)
	}
	if len(t.options.Functions) > 0 {
		parts = append(parts, describeFunctions(t.options.Functions))
	}
	return strings.Join(append(parts, describePackages(environment)), "\n") + describeNode(environment.Node)
}

// installText says what the rules that are not hosts are for.
var installText = map[string]string{
	egress.PyPI: "Install a missing Python package with %pip install NAME.",
	egress.NPM:  "Install an npm package with npm install NAME, in bash.",
}

func describeNetwork(allowed []string) string {
	var hosts, parts []string
	for _, rule := range allowed {
		if text, installs := installText[rule]; installs {
			parts = append(parts, text)
		} else {
			hosts = append(hosts, rule)
		}
	}
	switch {
	case len(hosts) > 0:
		parts = append(parts, fmt.Sprintf("The code can reach these hosts, and no others: %.300s.", strings.Join(hosts, ", ")))
	case len(parts) > 0:
		parts = append(parts, "The code has no other network.")
	}
	return cmp.Or(strings.Join(parts, " "), noNetworkText)
}

func describeNode(node *client.Node) string {
	if node == nil {
		return ""
	}
	text := "\n" + strings.TrimSpace("Node.js "+node.Version) + " runs language=javascript"
	var names []string
	for _, p := range node.Packages {
		names = append(names, p.Name)
	}
	if list := strings.Join(names, ", "); len(list) > npmBudget {
		text += fmt.Sprintf(", with the %d packages in /node_modules", len(names))
	} else if list != "" {
		text += ", with " + list
	}
	return text + "."
}

func describePackages(environment client.Environment) string {
	if len(environment.Packages) == 0 {
		return fmt.Sprintf("Python %s, with the standard library alone.", environment.Python)
	}
	var first, rest []string
	for _, p := range environment.Packages {
		if strings.Contains(wellKnown, " "+strings.ReplaceAll(strings.ToLower(p.Name), "_", "-")+" ") {
			first = append(first, p.Name+" "+p.Version)
		} else {
			rest = append(rest, p.Name)
		}
	}
	names, shown := append(first, rest...), 0
	for size := 0; shown < len(names) && size+len(names[shown]) <= packageBudget; shown++ {
		size += len(names[shown]) + len(", ")
	}
	text := fmt.Sprintf("Python %s. Installed: %s", environment.Python, strings.Join(names[:shown], ", "))
	if shown < len(names) {
		text += fmt.Sprintf(", and %d more, which importlib.metadata.distributions() lists", len(names)-shown)
	}
	return text + "."
}
