// This module declares the types of the API's answers and of a view, for the type checker. Browsers never load it.

/**
 * @typedef {"pending" | "inprogress" | "waiting" | "success" | "failed" | "held" | "suspended"} State
 * @typedef {{project: string, name: string}} EnvId
 * @typedef {{by: string, reason?: string, at: string}} Suspension
 * @typedef {Suspension & {run: string, commit?: string}} Rollback
 * @typedef {"healthy" | "progressing" | "degraded" | "unknown"} Health
 * @typedef {{commit: string, author?: string, subject?: string, url?: string}} Commit
 * @typedef {{plan: string, by: string, at: string}} Approval
 * @typedef {{id: string, action: string, resource?: string, by: string, running: boolean, destroys?: boolean}}
 *   QueuedAction
 * @typedef {{resource: string, variable: string, value: unknown, action: string}} ActionValue
 * @typedef {{name: string, admin?: boolean, projects?: Record<string, "owner" | "read-only">, csrf: string}} Me
 * @typedef {{name: string, commit?: string}} Stage
 * @typedef {{run?: string, lines: string[], next: number, ended: boolean}} Log
 */

/**
 * @typedef {object} Checkpoint
 * @property {string} run
 * @property {string} at
 * @property {string} [commit]
 * @property {Commit} [cause]
 * @property {string} [version]
 * @property {string[]} [images]
 * @property {boolean} [isDefault]
 * @property {boolean} [isRunning]
 */

/**
 * @typedef {object} Input
 * @property {string} name
 * @property {string} [description]
 * @property {string} [default]
 * @property {"text" | "json" | "hcl" | "expression"} [valueType]
 * @property {boolean} [required]
 * @property {boolean} [sensitive]
 * @property {boolean} [fixed]
 * @property {string[]} [choices]
 */

/**
 * @typedef {object} Action
 * @property {string} name
 * @property {"deploy" | "destroy" | "workflows"} type
 * @property {string} [description]
 * @property {string} [resource]
 * @property {Input[]} [inputs]
 */

/**
 * @typedef {object} LiveObject
 * @property {string} id
 * @property {Health} health
 * @property {string} message
 * @property {boolean} drifted
 * @property {boolean} readable
 * @property {string[]} [images]
 * @property {LiveObject[]} [children]
 */

/**
 * @typedef {{at: string, object: string, type: string, reason: string, message: string}} ObjectEvent
 * @typedef {{pod: string, container: string, previous: boolean, text: string}} ContainerLog
 * @typedef {object} ObjectDetails
 * @property {string} id
 * @property {Health} health
 * @property {string} message
 * @property {string} yaml
 * @property {ObjectEvent[]} events
 * @property {boolean} hasPods
 * @property {string[]} notes
 * @property {ContainerLog[]} [logs]
 */

/**
 * @typedef {object} Diagnostic
 * @property {"error" | "warning" | "notice"} severity
 * @property {string} code
 * @property {string} message
 * @property {string} [file]
 * @property {number} [line]
 * @property {string} [excerpt]
 * @property {string} [help]
 */

/**
 * @typedef {object} Change
 * @property {"create" | "adopt" | "update" | "replace" | "delete"} action
 * @property {"import" | "move" | "forget"} [kind]
 * @property {string} id
 * @property {string} [diff]
 * @property {{field: string, by?: string}[]} [edits]
 * @property {string} [goesWith]
 * @property {string} [needsDigest]
 */

/**
 * @typedef {object} Resource
 * @property {string} name
 * @property {State} state
 * @property {string} message
 * @property {boolean} drifted
 * @property {boolean} unchecked
 * @property {Change[]} changes
 * @property {string[]} plans
 * @property {Approval[]} [approvals]
 * @property {Health} [health]
 * @property {string} [healthMessage]
 * @property {boolean} [healthIgnored]
 * @property {LiveObject[]} [objects]
 * @property {{name: string, failure?: string, blocks: boolean, output: string}[]} [hooks]
 * @property {Record<string, unknown>} [outputs]
 * @property {string} [version]
 * @property {string} [details]
 * @property {string} [provider]
 * @property {string[]} [needs]
 * @property {boolean} [stateful]
 */

/**
 * @typedef {object} Environment
 * @property {string} project
 * @property {string} name
 * @property {string} stage
 * @property {State} state
 * @property {string} message
 * @property {boolean} drifted
 * @property {boolean} removed
 * @property {Resource[]} resources
 * @property {string} [commit]
 * @property {string} [version]
 * @property {Health} [health]
 * @property {string} [healthMessage]
 * @property {Commit} [cause]
 * @property {Commit} [lastHealthy]
 * @property {string} [failingSince]
 * @property {string} [failedRun]
 * @property {string} [lastError]
 * @property {string[]} [matches]
 * @property {string} [head] The page adds this key: the newest commit of the environment's stage.
 * @property {Suspension} [suspension]
 * @property {Rollback} [rollback]
 * @property {string} [gate]
 * @property {number} [pull]
 * @property {string[]} [dependsOn]
 * @property {boolean} [isInline]
 * @property {boolean} [isFromSet]
 * @property {Action[]} [actions]
 * @property {string} [actionsRefused]
 * @property {QueuedAction[]} [queued]
 * @property {ActionValue[]} [actionValues]
 * @property {Checkpoint[]} [checkpoints]
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} project
 * @property {string} name
 * @property {string} started
 * @property {string} ended
 * @property {State} state
 * @property {string} message
 * @property {string[]} approvers
 * @property {Record<string, Change[]>} changes
 * @property {string} [commit]
 * @property {string} [action]
 * @property {boolean} [repair]
 * @property {Commit} [cause]
 */

/**
 * @typedef {object} Version
 * @property {string} project
 * @property {string} kind
 * @property {string} name
 * @property {string} version
 * @property {"draft" | "active" | "disabled" | "deleted"} state
 * @property {string[]} environments
 * @property {boolean} [activates]
 * @property {string} [activated]
 * @property {boolean} [latest]
 * @property {boolean} [behind]
 * @property {boolean} [usedByOtherProjects]
 */

/**
 * @typedef {object} AuditEntry
 * @property {string} at
 * @property {string} by
 * @property {string} event
 * @property {string} project
 * @property {string} environment
 * @property {string} summary
 * @property {{pull?: number}} [details]
 * @property {string} [run]
 * @property {string} [reason]
 */

/**
 * @typedef {"running" | "suspended" | "partial" | "past" | "failed" | "waiting" | "pending" | "soaking" | "ready"}
 *   StepState
 * @typedef {{number: number, url?: string}} PullLink
 * @typedef {EnvId & {state: StepState, since?: string, until?: string, message?: string, pull?: PullLink}} Step
 * @typedef {EnvId & {stage: string, after?: string[]}} PipelineEnvironment
 * @typedef {{id: string, label: string, steps: Step[]}} Release
 * @typedef {{name: string, environments: PipelineEnvironment[], releases?: Release[]}} Pipeline
 */

/**
 * @typedef {{context: string, verdict: "pending" | "success" | "failure" | "error", description: string}} PullStatus
 * @typedef {object} Pull
 * @property {number} number
 * @property {string} title
 * @property {string} head
 * @property {string} base
 * @property {string} [url]
 * @property {boolean} [merged]
 * @property {PullStatus[]} [statuses]
 * @property {(EnvId & {state: State | null, message: string, applied: string})[]} [results]
 */

/**
 * @typedef {object} FormInput
 * @property {string} name
 * @property {string} [title]
 * @property {string} [description]
 * @property {string} [tooltip]
 * @property {string} [section]
 * @property {string} [sectionDescription]
 * @property {"text" | "json" | "hcl" | "expression"} valueType
 * @property {string} [default]
 * @property {boolean} required
 * @property {string[]} choices
 * @property {boolean} multiple
 * @property {boolean} sensitive
 * @property {boolean} immutable
 * @property {boolean} fixed
 * @property {Record<string, any>} [schema]
 * @property {Record<string, any>} [uiSchema]
 */

/**
 * @typedef {{version?: string, inputs: FormInput[]}} Form
 * @typedef {{name: string, displayName?: string, description?: string, readme?: string, forms: Form[]}} Template
 * @typedef {{version?: string, values: Record<string, string>, secrets: Record<string, string>}} CurrentInputs
 * @typedef {{path: string, content?: string, replaces?: string}} ProposedFile
 * @typedef {{base: string, environment?: string, pull?: PullLink, files: ProposedFile[]}} Proposal
 */

/**
 * @typedef {object} Catalog
 * @property {string} project
 * @property {string[]} projects
 * @property {Template[]} templates
 * @property {string[]} stages
 * @property {string[]} targets
 * @property {string[]} secrets
 * @property {boolean} opensPullRequests
 * @property {CurrentInputs} [current]
 */

/**
 * @typedef {object} Report
 * @property {Diagnostic[]} diagnostics
 * @property {Version[]} versions
 * @property {Environment[]} environments
 * @property {Stage[]} [stages]
 * @property {boolean} [observing]
 * @property {Suspension} [suspension]
 * @property {Me} [me]
 * @property {Run[]} [runs]
 * @property {Log} [log]
 * @property {AuditEntry[]} [audit]
 * @property {Pipeline[]} [pipelines]
 * @property {Pull[]} [pulls]
 * @property {Commit[]} [commits]
 * @property {ObjectDetails} [object]
 * @property {Catalog} [catalog]
 * @property {Proposal} [proposal]
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {() => Promise<() => import("./dom.js").Child>} load This function fetches the view's data, and
 *   returns a function that draws it.
 * @property {() => boolean} [needsPolling] This function returns true while the view shows something that no event
 *   announces, such as a growing log.
 * @property {() => number} [pollsFrom] This function returns the time from which the view needs polling, or `Infinity`.
 */

export {};
