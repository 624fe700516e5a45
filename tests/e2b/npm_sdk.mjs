// E2B's npm packages against `stockade e2b`. `test_npm.py` starts that, and then this.

import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import * as e2b from 'e2b'

const { Sandbox } = e2b

/** A promise, and the function that fulfils it. */
function signal() {
  let fire
  return [new Promise((resolve) => (fire = resolve)), fire]
}

test('a sandbox is listed, paused, resumed, copied and killed', async () => {
  const metadata = { 'a b': 'é&=' }
  const box = await Sandbox.create({ metadata, envs: { A: '1' }, timeoutMs: 200_000 })
  await box.setTimeout(400_000)
  const listed = await Sandbox.list({ query: { metadata } }).nextItems()
  assert.deepEqual(listed.map((info) => info.sandboxId), [box.sandboxId])
  await box.files.write('a', 'kept')
  await box.pause()
  assert.equal((await box.getInfo()).state, 'paused')
  await box.connect()
  assert.equal((await box.commands.run('cat a; echo $A')).stdout, 'kept1\n')
  const { snapshotId } = await box.createSnapshot()
  const copy = await Sandbox.create(snapshotId)
  assert.equal(await copy.files.read('a'), 'kept')
  assert.ok((await Sandbox.deleteSnapshot(snapshotId)) && (await Sandbox.kill(copy.sandboxId)))
  await box.kill()
  assert.equal(await box.isRunning(), false)
  await assert.rejects(Sandbox.connect(box.sandboxId), e2b.SandboxNotFoundError)
})

test('commands, input, signals and a terminal', async () => {
  const box = await Sandbox.create()
  const cat = await box.commands.run('cat', { background: true, stdin: true })
  await box.commands.sendStdin(cat.pid, 'é')
  await box.commands.closeStdin(cat.pid)
  assert.equal((await cat.wait()).stdout, 'é')
  const sleeper = await box.commands.run('sleep 400', { background: true })
  assert.ok(await sleeper.kill())
  await assert.rejects(sleeper.wait(), e2b.CommandExitError)
  await assert.rejects(box.commands.run('sleep 400', { timeoutMs: 1000 }), e2b.TimeoutError)

  let shown = ''
  const onData = (bytes) => (shown += Buffer.from(bytes))
  const shell = await box.pty.create({ rows: 24, cols: 80, onData })
  await box.pty.resize(shell.pid, { rows: 50, cols: 132 })
  await box.pty.sendInput(shell.pid, Buffer.from('stty size; exit\n'))
  await shell.wait()
  assert.match(shown, /50 132/)
  await box.kill()
})

test('files and a watch', async () => {
  const box = await Sandbox.create()
  const [event, onEvent] = signal()
  const watch = await box.files.watchDir('.', onEvent)
  await box.files.write([{ path: 'a/é.txt', data: 'one' }, { path: 'a/"b"', data: new Blob(['two']) }])
  assert.equal((await event).name, 'a')
  await watch.stop()
  assert.deepEqual((await box.files.list('a')).map((entry) => entry.name), ['"b"', 'é.txt'])
  assert.equal((await box.files.rename('a/é.txt', 'c')).size, 3)
  assert.equal(await box.files.makeDir('a'), false)
  await box.files.write('empty', '')
  assert.equal(await box.files.read('empty'), '')
  await assert.rejects(box.files.read('absent'), e2b.FileNotFoundError)
  await box.kill()
})

test("refusals are the SDK's own errors", async () => {
  const is = (kind, text) => (error) => error instanceof kind && text.test(error.message + error.stderr)
  const box = await Sandbox.create('online')
  await assert.rejects(box.commands.run('curl -fsS blocked.test'), is(e2b.CommandExitError, /security team/))
  await box.files.write('a.csv', '=A1+cmd')
  await assert.rejects(box.files.read('a.csv'), is(e2b.SandboxError, /withheld a.csv/))
  await assert.rejects(box.commands.run('id', { user: 'root' }), is(e2b.SandboxError, /beRoot/))
  await assert.rejects(Sandbox.create('maintenance'), is(e2b.SandboxError, /Only operators/))
  await assert.rejects(Sandbox.connect(box.sandboxId, { apiKey: 'e2b_00' }), e2b.AuthenticationError)
  await box.kill()
})

test('run_code, by the two URLs and by a domain', async () => {
  const box = await Interpreter.create()
  assert.equal((await box.listCodeContexts()).length, 1)
  await box.kill()

  delete process.env.E2B_API_URL
  delete process.env.E2B_SANDBOX_URL
  process.env.E2B_DOMAIN = process.env.TEST_DOMAIN
  process.env.E2B_API_KEY = process.env.TEST_DOMAIN_KEY
  const named = await Interpreter.create()
  await named.files.write('a', '6')
  const cell = await named.runCode("print('a'); int(open('a').read()) * 7")
  assert.deepEqual([cell.text, cell.logs.stdout.join('')], ['42', 'a\n'])
  await named.kill()
})
